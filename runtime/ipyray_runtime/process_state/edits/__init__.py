"""What the user has changed in imported modules: attributes, registries and signal handlers.

Libraries change their own modules all the time, with caches and connections that must stay in
their process. So `watcher` finds every change, and `rules` decides which are the user's: the edits.
"""
