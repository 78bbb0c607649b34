/* Ways to get a request wrong. */
#pragma once

#include "requests.h"

#define ROOMS 4

/*
 * The rooms are at low addresses, far from all else. So a pointer with a spoiled half cannot make
 * the module overwrite the program itself. Each is followed by a hole.
 */
#define FIRST_ROOM 0x10000000ul
#define ROOM_SPACING 0x100000ul
#define ROOM_BYTES ((sizeof(struct room) + 4095) & ~4095ul)

static uintptr_t lease_page;
static int odd_descriptors[8];

static inline struct room *room_of(size_t index)
{
	return (void *)(FIRST_ROOM + index * ROOM_SPACING);
}

static inline void prepare_spoiling(void)
{
	int device = open_device(O_RDWR), ends[2];
	void *page = mmap(NULL, 4096, PROT_READ, MAP_SHARED, device, 0);

	CHECK(page != MAP_FAILED);
	lease_page = (uintptr_t)page;
	for (size_t i = 0; i < ROOMS; i++)
		CHECK(mmap(room_of(i), ROOM_BYTES, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE | MAP_POPULATE, -1,
			   0) == room_of(i));
	WORKS(pipe(ends));
	odd_descriptors[0] = device;
	odd_descriptors[1] = ends[0];
	odd_descriptors[2] = ends[1];
	WORKS(odd_descriptors[3] = socket(AF_UNIX, SOCK_DGRAM, 0));
	WORKS(odd_descriptors[4] = open("/dev/null", O_RDWR));
	WORKS(odd_descriptors[5] = open("/tmp", O_RDONLY));
	WORKS(odd_descriptors[6] = open("/etc/passwd", O_PATH));
	WORKS(odd_descriptors[7] = open("/tmp", O_TMPFILE | O_WRONLY | O_APPEND, 0600));
}

/* No request fits there. */
static inline uint64_t bad_pointer(void)
{
	const uint64_t pointers[] = {
		0, FIRST_ROOM + ROOM_BYTES - 1, lease_page, 0x7fffffffffff, 1ul << 63, 0xffffffff81000000, -1,
	};

	return ANY_OF(pointers);
}

/* Bad, or good for only a part of an array, or in use by another thread. */
static inline uint64_t odd_pointer(void)
{
	if (one_in(2))
		return bad_pointer();
	return (uintptr_t)room_of(below(ROOMS)) + (one_in(4) ? 0 : ROOM_BYTES - below(200));
}

static inline void spoil_field(void *fields, size_t size)
{
	uint32_t *word = (uint32_t *)fields + below(size / sizeof(*word));

	if (size >= sizeof(uint64_t) && one_in(4))
		((uint64_t *)fields)[below(size / sizeof(uint64_t))] = odd_pointer();
	else if (one_in(3))
		*word ^= 1u << (one_in(2) ? below(3) : below(32));
	else
		*word = one_in(4) ? any_word() : edge_word();
}

static inline void spoil_descriptor(struct hidra_up *up)
{
	int descriptor = one_in(4) ? (int)edge_word() : ANY_OF(odd_descriptors);

	if (one_in(2)) {
		up->state_fd = descriptor;
	} else {
		up->flags |= HIDRA_UP_WATCHDOG;
		up->watchdog_fd = one_in(8) ? up->state_fd : descriptor;
		up->watchdog_ms = 2000 * slowdown;
	}
}

static inline void spoil_argument(struct room *room, unsigned long code)
{
	bool has_arrays = code == HIDRA_IOC_UP || code == HIDRA_IOC_RECONFIGURE || code == HIDRA_IOC_SET_KEYS;

	if (code == HIDRA_IOC_UP && one_in(3))
		spoil_descriptor(&room->up);
	else if (has_arrays && one_in(3))
		spoil_field(&room->arrays, sizeof(room->arrays));
	else if (code == HIDRA_IOC_PORT_SEND && one_in(2))
		spoil_field(room->messages, sizeof(room->messages));
	else
		spoil_field(room->bytes, _IOC_SIZE(code));
}

/* The same request with another size or direction. */
static inline unsigned long spoil_code(unsigned long code)
{
	uint32_t size = one_in(4) ? below(_IOC_SIZEMASK + 1) : below(_IOC_SIZE(code) + 16);

	return _IOC(one_in(8) ? below(4) : _IOC_DIR(code), _IOC_TYPE(code), _IOC_NR(code), size);
}
