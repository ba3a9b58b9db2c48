"""The readers of XLA's and Nsight Systems' files, beside those tools' own programs, and on files of 4 GB."""
