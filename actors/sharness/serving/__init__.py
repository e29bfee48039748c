"""What the attach port and the monitoring port share: accepting connections, and HTTP."""
