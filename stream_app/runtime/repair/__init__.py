"""`repair`, which mends an instance after one of its topics was deleted or made again."""
