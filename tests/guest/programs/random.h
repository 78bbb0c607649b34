/* Seeded choices. Each thread has a sequence of its own. */
#pragma once

#include "check.h"

#define COUNT(array) (sizeof(array) / sizeof(*(array)))
#define ANY_OF(array) ((array)[below(COUNT(array))])

static _Thread_local unsigned short random_state[3];

static inline void seed_random(uint32_t seed, uint16_t thread)
{
	random_state[0] = seed;
	random_state[1] = seed >> 16;
	random_state[2] = thread;
}

static inline uint32_t any_word(void)
{
	return jrand48(random_state);
}

static inline uint32_t below(uint32_t limit)
{
	return (uint64_t)any_word() * limit >> 32;
}

static inline int one_in(uint32_t chances)
{
	return below(chances) == 0;
}

/* A number at or next to some limit. */
static inline uint32_t edge_word(void)
{
	static const uint32_t limits[] = {
		0, 1, HIDRA_MAX_KEYS, HIDRA_MAX_NODES, HIDRA_MAX_BATCH, HIDRA_MAX_STEP, HIDRA_MIN_MTU,
		HIDRA_MAX_MTU, HIDRA_MAX_SERVICE, HIDRA_MAX_MESSAGE_BYTES, 1u << 31,
	};

	return ANY_OF(limits) + below(3) - 1;
}
