/* Puts what happened before a packet arrived in front of this host's stages. */
#ifndef WHYLATE_SOURCES_FEED_RECEIVED_H
#define WHYLATE_SOURCES_FEED_RECEIVED_H

#include "sources/feed/held.h"

/* `usually_at_nic`: most of the stream's packets have a NIC stamp. */
void received_complete(struct message *message, const struct held *packet, bool usually_at_nic);

#endif
