/* Overhears the frames that a node sends on an interface, and sends spoiled copies after them. */
#pragma once

#include <arpa/inet.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <nmmintrin.h>
#include <stdbool.h>

#include "random.h"

/* From kmod/core/wire/frame.rs. */
#define LENGTH_AT 1
#define TAG_BYTES 16

static const uint16_t ETHERTYPES[] = { 0x88B5, 0x88B6 };

struct frame {
	uint16_t length;
	uint8_t bytes[ETH_DATA_LEN];
};

struct tap {
	int socket, ifindex;
	/* By EtherType and length, so that frequent kinds do not push out rare ones. */
	struct frame heard[COUNT(ETHERTYPES)][61];
	/* How many of each EtherType it has sent that began as real frames. */
	unsigned copies[COUNT(ETHERTYPES)];
};

static inline void open_tap(struct tap *tap, int ifindex)
{
	struct sockaddr_ll place = {
		.sll_family = AF_PACKET,
		.sll_protocol = htons(ETH_P_ALL),
		.sll_ifindex = ifindex,
	};

	memset(tap, 0, sizeof(*tap));
	tap->ifindex = ifindex;
	WORKS(tap->socket = socket(AF_PACKET, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
	WORKS(bind(tap->socket, (struct sockaddr *)&place, sizeof(place)));
}

static inline void overhear(struct tap *tap)
{
	for (int i = 0; i < 32; i++) {
		struct sockaddr_ll from;
		struct frame frame;
		ssize_t length = recvfrom(tap->socket, frame.bytes, sizeof(frame.bytes), 0,
					  (struct sockaddr *)&from, &(socklen_t){ sizeof(from) });
		size_t type;

		if (length <= 0)
			return;
		type = ntohs(from.sll_protocol) - ETHERTYPES[0];
		frame.length = length;
		if (from.sll_pkttype == PACKET_OUTGOING && type < COUNT(ETHERTYPES))
			tap->heard[type][length % COUNT(tap->heard[type])] = frame;
	}
}

/* Returns a frame of no length if it has heard none. */
static inline struct frame any_heard(const struct tap *tap, size_t type)
{
	size_t places = COUNT(tap->heard[type]), place = below(places);

	for (size_t tried = 1; tried < places && !tap->heard[type][place].length; tried++)
		place = (place + 1) % places;
	return tap->heard[type][place];
}

static inline void lengthen(struct frame *frame)
{
	for (uint32_t more = 1 + below(one_in(4) ? ETH_DATA_LEN : 64); more; more--)
		if (frame->length < ETH_DATA_LEN)
			frame->bytes[frame->length++] = any_word();
}

/* Cuts it short or changes it, mostly where the fields are. */
static inline void spoil_frame(struct frame *frame)
{
	uint32_t at = below(frame->length < 100 || one_in(4) ? frame->length : 100);
	uint32_t word = one_in(2) ? edge_word() : any_word();
	size_t left = frame->length - at;

	if (at && one_in(4))
		frame->length = at;
	else if (left < sizeof(word) || one_in(2) || !memcmp(frame->bytes + at, &word, sizeof(word)))
		frame->bytes[at] ^= 1 << below(8);
	else
		memcpy(frame->bytes + at, &word, sizeof(word));
}

/* Makes its length and checksum right, so that the decoders behind them get to see it. */
__attribute__((target("sse4.2"))) static inline void forge(struct frame *frame)
{
	uint32_t checksum = ~0u, tag[TAG_BYTES / sizeof(uint32_t)] = { 0 };

	if (frame->length < TAG_BYTES)
		return;
	memcpy(frame->bytes + LENGTH_AT, &(uint16_t){ htons(frame->length) }, sizeof(frame->length));
	for (int at = 0; at < frame->length - TAG_BYTES; at++)
		checksum = _mm_crc32_u8(checksum, frame->bytes[at]);
	tag[0] = htonl(~checksum);
	memcpy(frame->bytes + frame->length - TAG_BYTES, tag, TAG_BYTES);
}

/* Unless it is `forged`, no node may take the frame. Returns what `sendto` does. */
static inline int send_bad_frame(struct tap *tap, bool forged)
{
	size_t type = below(COUNT(ETHERTYPES));
	struct sockaddr_ll everyone = {
		.sll_family = AF_PACKET,
		.sll_protocol = htons(ETHERTYPES[one_in(10) ? !type : type]),
		.sll_ifindex = tap->ifindex,
		.sll_halen = ETH_ALEN,
		.sll_addr = { 0xff, 0xff, 0xff, 0xff, 0xff, 0xff },
	};
	struct frame frame = any_heard(tap, type);

	if (!frame.length || one_in(8)) {
		frame.length = 0;
		lengthen(&frame);
	} else {
		uint16_t length = frame.length;

		spoil_frame(&frame);
		while (forged && one_in(3))
			spoil_frame(&frame);
		/* Chance could put back the end of one that was cut short. */
		if (frame.length == length && one_in(8))
			lengthen(&frame);
		tap->copies[type]++;
	}
	if (forged)
		forge(&frame);
	return sendto(tap->socket, frame.bytes, frame.length, 0, (struct sockaddr *)&everyone,
		      sizeof(everyone));
}
