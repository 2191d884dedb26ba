/* Kafka's protocol, with or without flexible versions. */
#pragma once

#include "protocols/parser.h"

extern const struct parser kafka_parser;
