"""The Live tab: the sidebar, the comparison view, recording and saving."""
