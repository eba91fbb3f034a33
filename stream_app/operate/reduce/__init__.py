"""`reduce`: runs the reducers on `state`, and corrects their results from the archive.

`service.py` is the loop, `task.py` is one partition's Kafka and store, and `correcting.py` reads the archive. One
thread calls all reducers and makes all commits. Long work pauses between commits, so live results never wait for it.
"""
