/*
 * Finds out whether one recording served another's calls, and how their clocks stand. It keeps a
 * sample of the calls, and then looks for them among the requests served.
 */
#ifndef WHYLATE_ANALYSIS_SURVEY_H
#define WHYLATE_ANALYSIS_SURVEY_H

#include "analysis/splice.h"

struct survey;

struct survey *survey_new(void);
void survey_free(struct survey *survey);

/* First, every message of the recording. */
void survey_add(struct survey *survey, const struct message *message);
/* Of those, the TCP calls and the requests served that could be joined. */
uint64_t survey_calls(const struct survey *survey);
uint64_t survey_served(const struct survey *survey);

/* Then every message of the other recording, and of this one again if it has requests served. */
void survey_answer(struct survey *survey, const struct message *message, bool is_own);
/* The sampled calls that their own recording served, as on loopback. */
size_t survey_own_answers(const struct survey *survey);

/*
 * Last, this keeps the answers that can be believed, and estimates how many calls have one.
 * `skip_own` leaves out the calls that both recordings served.
 */
uint64_t survey_finish(struct survey *survey, bool skip_own);
/* The offsets of the answered call that lies nearest in time. There must be one. */
const struct offset_range *survey_offsets(const struct survey *survey, int64_t time_ns);

#endif
