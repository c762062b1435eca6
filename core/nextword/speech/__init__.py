"""What decoding and rescoring share: reference transcripts, error rates and the weight search."""
