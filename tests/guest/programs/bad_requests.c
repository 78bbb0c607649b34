/*
 * Usage: bad_requests SEED CALLS SLOWDOWN [marked]
 * Threads make valid and spoiled requests on descriptors that they share, close and map, while bad
 * frames arrive. Each round gives them a new pair of nodes for CALLS requests, lets them wreck it
 * for as many again, and deletes its namespaces under them. With `marked`, the kernel may fail
 * their allocations.
 */
#include <pthread.h>
#include <signal.h>
#include <sys/resource.h>

#include "frames.h"
#include "spoil.h"

#define WORKERS ROOMS
#define SLOTS 6
/* With and without keys, on one link and on two. */
#define FEWEST_ROUNDS 4
#define MOST_ROUNDS 20
#define TIMEOUT_NS 1000000

/* These numbers stay, while `dup3` changes what is behind them. Slot I is on side I % 2. */
static struct side sides[2];
static struct {
	int device;
	struct handles handles;
} slots[SLOTS];

static pthread_t workers[WORKERS];
static uint32_t seed;
static bool marked;
static _Atomic bool wrecking, finished;
static _Atomic unsigned calls, messages, worked[COUNT(REQUESTS)], refused[COUNT(REQUESTS)];

static bool is_in_the_abi(int error)
{
	static const int errors[] = {
		E2BIG, EACCES, EADDRINUSE, EADDRNOTAVAIL, EAFNOSUPPORT, EAGAIN, EALREADY, EBADF, EBUSY,
		ECONNREFUSED, EDEADLK, EEXIST, EFAULT, EHOSTUNREACH, EINPROGRESS, EINTR, EINVAL, EIO,
		EISCONN, EMSGSIZE, ENETDOWN, ENOBUFS, ENODEV, ENOENT, ENOLCK, ENOMEM, ENOPROTOOPT, ENOSPC,
		ENOTCONN, ENOTTY, ENOTUNIQ, ENXIO, EOPNOTSUPP, EPROTONOSUPPORT, ESHUTDOWN, ESTALE, EUCLEAN,
		EXDEV,
	};

	for (size_t i = 0; i < COUNT(errors); i++)
		if (error == errors[i])
			return true;
	return false;
}

/* How rarely a request is made when its turn comes, so that ports and nodes get to live a while. */
static uint32_t rarity(unsigned long code)
{
	switch (code) {
	case HIDRA_IOC_DOWN:
	case HIDRA_IOC_PORT_CLOSE:
		return 10;
	case HIDRA_IOC_STEP_REGISTER:
		return 3;
	default:
		return 1;
	}
}

static bool can_wreck(unsigned long code)
{
	return code == HIDRA_IOC_UP || code == HIDRA_IOC_DOWN || code == HIDRA_IOC_RECONFIGURE ||
	       code == HIDRA_IOC_FORCE_QUORUM;
}

static void make_request(struct room *room, size_t slot, size_t index)
{
	unsigned long code = REQUESTS[index].code, given = one_in(10) ? spoil_code(code) : code;
	bool misplaced = one_in(20) && _IOC_SIZE(given) > 1;

	fill(room, code, &sides[slot % 2], &slots[slot].handles, one_in(20) ? HIDRA_FOREVER : TIMEOUT_NS);
	while (one_in(2))
		spoil_argument(room, code);
	if (ioctl(slots[slot].device, given, misplaced ? bad_pointer() : (uintptr_t)room)) {
		if (!is_in_the_abi(errno)) {
			fprintf(stderr, "%s failed with an error that the ABI lacks: %m\n", REQUESTS[index].name);
			exit(1);
		}
		refused[index]++;
	} else {
		CHECK(!misplaced);
		keep_handles(&slots[slot].handles, code, room);
		worked[index]++;
		messages += code == HIDRA_IOC_PORT_RECEIVE && room->data[0] == HIDRA_DELIVERY_MESSAGE;
	}
	calls++;
}

static void replace(int descriptor, int newer)
{
	WORKS(dup3(newer, descriptor, O_CLOEXEC));
	WORKS(close(newer));
}

/* Closes a descriptor that other threads may be using. */
static void reopen(size_t slot)
{
	int device;

	enter(&sides[slot % 2]);
	device = open("/dev/hidra", O_RDWR | O_CLOEXEC | (one_in(4) ? O_NONBLOCK : 0));
	CHECK(device >= 0 || (marked && errno == ENOMEM));
	if (device >= 0)
		replace(slots[slot].device, device);
}

static void read_events(struct room *room, size_t slot)
{
	struct pollfd polled = { .fd = slots[slot].device, .events = POLLIN | POLLOUT };
	struct hidra_event *events = (void *)room->data;
	void *buffer = one_in(4) ? (void *)odd_pointer() : events;
	ssize_t length;

	if (poll(&polled, 1, 0) < 1 && !one_in(10))
		return;
	length = read(polled.fd, buffer, below(8 * sizeof(*events)));
	CHECK(length < 0 ? is_in_the_abi(errno) : length % sizeof(*events) == 0);
	for (ssize_t i = 0; buffer == events && i < length / (ssize_t)sizeof(*events); i++)
		if (events[i].kind == HIDRA_EVENT_RUN_STEP) {
			slots[slot].handles.registration = events[i].registration;
			slots[slot].handles.view = events[i].view;
		}
}

/* A mapping is kept for a while, so that it may be the last hold on a namespace. */
static void remap(size_t slot)
{
	static _Thread_local const volatile char *held;
	size_t length = one_in(4) ? 8192 : 4096;
	int access = one_in(4) ? PROT_READ | PROT_WRITE : PROT_READ;
	void *page = mmap(NULL, length, access, MAP_SHARED, slots[slot].device, below(3) * 4096);

	if (page == MAP_FAILED)
		return;
	CHECK(length == 4096 && access == PROT_READ);
	if (held) {
		(void)*held;
		WORKS(munmap((void *)held, 4096));
	}
	held = page;
}

static void *work(void *number)
{
	struct room *room = room_of((size_t)number);

	seed_random(seed, 1 + (size_t)number);
	/* Or the next round would be long in coming. */
	WORKS(setpriority(PRIO_PROCESS, gettid(), 10));
	if (marked)
		write_file("/proc/thread-self/make-it-fail", "1");
	while (!finished) {
		size_t slot = below(SLOTS), index = below(COUNT(REQUESTS));
		unsigned long code = REQUESTS[index].code;

		if (one_in(100))
			reopen(slot);
		else if (one_in(40))
			remap(slot);
		else if (one_in(20))
			read_events(room, slot);
		else if (one_in(rarity(code)) && (wrecking || !can_wreck(code)))
			make_request(room, slot, index);
	}
	return NULL;
}

static void ignore(int signal)
{
	(void)signal;
}

/* Sends bad frames, and ends the workers' waits, until they have made more requests. */
static void pester(struct tap taps[2], unsigned more)
{
	time_t end = patience_from_now();

	for (unsigned until = calls + more; calls < until; usleep(2000)) {
		struct tap *tap = &taps[below(2)];

		CHECK(time(NULL) < end);
		overhear(tap);
		/* The veth may be gone. */
		CHECK(send_bad_frame(tap, wrecking) >= 0 || wrecking);
		pthread_kill(ANY_OF(workers), SIGUSR1);
	}
}

/* Moves the workers to a new pair. The last one's namespaces go with their last descriptor. */
static void move_to(const struct side next[2])
{
	wrecking = false;
	for (int i = 0; i < 2; i++) {
		sides[i].keyed = next[i].keyed;
		sides[i].two_links = next[i].two_links;
		replace(sides[i].namespace, next[i].namespace);
		replace(sides[i].state, next[i].state);
	}
	for (size_t slot = 0; slot < SLOTS; slot++)
		reopen(slot);
}

static void play_round(unsigned round, unsigned round_calls)
{
	static const char *const mishaps[] = {
		"link delete eth0\n",
		"link set eth0 down\nlink delete eth1\n",
		"link set eth0 mtu 600\nlink set eth1 netns 1 name gone\n",
	};
	static struct tap taps[2];

	for (int i = 0; i < 2; i++) {
		enter(&sides[i]);
		open_tap(&taps[i], FIRST_IFINDEX);
	}
	pester(taps, round_calls);
	wrecking = true;
	pester(taps, round_calls);
	if (round < COUNT(mishaps))
		run_ip(&sides[below(2)], mishaps[round]);
	for (int i = 0; i < 2; i++)
		WORKS(close(taps[i].socket));
}

/* Two requests work only at rare moments, so chance cannot be relied on to find those. */
static bool has_tried_everything(void)
{
	for (size_t i = 0; i < COUNT(REQUESTS); i++) {
		unsigned long code = REQUESTS[i].code;

		if (!refused[i] || !(worked[i] || code == HIDRA_IOC_STEP_COMPLETE || code == HIDRA_IOC_FORCE_QUORUM))
			return false;
	}
	return messages > 0;
}

static void start_workers(void)
{
	WORKS(sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = ignore }, NULL));
	for (size_t slot = 0; slot < SLOTS; slot++)
		slots[slot].device = open_on(&sides[slot % 2]);
	for (size_t i = 0; i < WORKERS; i++)
		CHECK(!pthread_create(&workers[i], NULL, work, (void *)i));
}

static void stop_workers(void)
{
	finished = true;
	for (size_t i = 0; i < WORKERS; i++)
		AWAIT((pthread_kill(workers[i], SIGUSR1), !pthread_tryjoin_np(workers[i], NULL)));
	for (size_t slot = 0; slot < SLOTS; slot++)
		WORKS(close(slots[slot].device));
	for (size_t i = 0; i < COUNT(REQUESTS); i++)
		printf("%s: %u worked, %u refused\n", REQUESTS[i].name, worked[i], refused[i]);
}

int main(int argc, char **argv)
{
	CHECK(argc == 4 || argc == 5);
	seed = atoi(argv[1]);
	slowdown = atoi(argv[3]);
	marked = argc == 5;
	seed_random(seed, 0);
	check_that_the_list_is_complete();
	prepare_spoiling();

	make_pair(sides, true, true);
	form_cluster(sides);
	start_workers();
	for (unsigned round = 0;; round++) {
		struct side next[2];

		play_round(round, atoi(argv[2]));
		if (round + 1 == MOST_ROUNDS || (round + 1 >= FEWEST_ROUNDS && has_tried_everything()))
			break;
		make_pair(next, round & 1, !(round & 2));
		form_cluster(next);
		move_to(next);
	}
	stop_workers();
	CHECK(has_tried_everything());

	/* Requests that worked may have left any charter, so the same nodes start a new cluster. */
	form_cluster(sides);
	AWAIT(passes_a_message(sides));
	return 0;
}
