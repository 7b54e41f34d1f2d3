"""From records to events and to forwarded records, through a loop that is generated for each source. No I/O."""
