"""The Endpoint Node. Calls go down this list, and what happened comes back up as typed values.

switchboard   passes each Event, and each thing that happened, to the part that owns it
sending       a request, through the disclose gate, into an outbox; and what became of it
loader        which conversations are in memory, and their mail
delivery      a certified post, through the process and rely gates, to the inbox or to be held
conversation  one log: proposing, voting, catching up and norms
gatekeeper    applies the owner's policy
links         to the Router and the Registry
store         every table
"""
