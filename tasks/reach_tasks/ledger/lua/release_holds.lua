-- Lets go of the session's blobs that a task held, now that it has expired.
-- In:     holds
-- Uses: blobs

release_holds(args.holds)
