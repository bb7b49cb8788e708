// A library for program.c to load. Its functions have the names of zlib's, zstd's and utf8proc's.
int crc32(void) { return 1; }

int gzopen(void) { return 2; }

int utf8proc_iterate(void) { return 4; }

int ZSTD_isError(void) { return 8; }  // NOLINT(readability-identifier-naming)

int calls_its_own(void) { return crc32() + gzopen() + utf8proc_iterate() + ZSTD_isError() == 15; }
