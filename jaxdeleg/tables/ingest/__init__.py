"""From users' files, folders and data frames to an `AnswerTable`."""
