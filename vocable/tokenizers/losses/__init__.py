"""The losses that codecs share. Each takes waves [batch, time] and gives a value for each row."""
