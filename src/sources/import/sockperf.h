/* The file that sockperf's --full-log writes: its summary, then a row for each round trip. */
#ifndef WHYLATE_SOURCES_IMPORT_SOCKPERF_H
#define WHYLATE_SOURCES_IMPORT_SOCKPERF_H

#include "sources/import/table.h"

int sockperf_read(struct job *job, struct table *table, struct error *err);

#endif
