"""`repair`, which recovers an instance after one of its topics was deleted or created again."""
