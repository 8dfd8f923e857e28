"""The one engine under every door: schedule, shuffle, group, sort, checkpoint, report."""
