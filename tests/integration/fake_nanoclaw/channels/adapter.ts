/** The parts of NanoClaw 2.0.64's channel interface that the sharness channel touches. */

export interface ChannelSetup {
  onMetadata(platformId: string, name?: string, isGroup?: boolean): void;
  onInbound(
    platformId: string,
    threadId: string | null,
    message: {
      id: string;
      kind: "chat";
      timestamp: string;
      content: unknown;
      isGroup?: boolean;
      isMention?: boolean;
    },
  ): void | Promise<void>;
}

export type OutboundMessage = {
  kind: string;
  content: unknown;
  files?: { filename: string; data: Buffer }[];
};

export interface ChannelAdapter {
  name: string;
  channelType: string;
  supportsThreads: boolean;
  setup(host: ChannelSetup): Promise<void>;
  teardown(): Promise<void>;
  isConnected(): boolean;
  deliver(platformId: string, threadId: string | null, message: OutboundMessage): Promise<string | undefined>;
}
