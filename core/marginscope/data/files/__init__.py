"""Files as people save them: archives, tables and arrays. Nothing here knows what a data set is."""
