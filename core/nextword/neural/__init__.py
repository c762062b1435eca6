"""Window and recurrent models; the only part of the library that imports torch."""
