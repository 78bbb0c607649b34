/*
 * Usage: failing_calls SLOWDOWN
 * Loads the module and makes each kind of call: first with its first allocation or copy failing,
 * then with its second, and so on until it needs no more. Needs a kernel with fault injection that
 * is confined to modules' code.
 */
#include <sys/syscall.h>

#include "requests.h"

#define FAIL_NTH "/proc/thread-self/fail-nth"

static struct side sides[2];
/* Without the tie-breaker it has no quorum, which `ForceQuorum` needs. */
static const struct side *const subject = &sides[1], *const other = &sides[0];
static struct room room;
static struct handles handles;
static unsigned long code;
static int device = -1, peer = -1;

struct call {
	void (*prepare)(void);
	int (*make)(void);
};

/* Says whether the call got as far as the failure. */
static bool make_failing(const struct call *call, unsigned nth, int *error)
{
	char text[16];
	int file;

	sprintf(text, "%u", nth);
	write_file(FAIL_NTH, text);
	*error = call->make() < 0 ? errno : 0;
	WORKS(file = open(FAIL_NTH, O_RDONLY));
	WORKS(read(file, text, sizeof(text)));
	WORKS(close(file));
	write_file(FAIL_NTH, "0");
	return text[0] == '0';
}

static bool is_too_soon(int error)
{
	return error == EINPROGRESS || (code == HIDRA_IOC_FORCE_QUORUM && (error == EAGAIN || error == EISCONN));
}

static void fail_at_each_point(const char *name, const struct call *call)
{
	unsigned refusals = 0;

	printf("%s: ", name);
	for (unsigned nth = 1;; nth++) {
		bool struck;
		int error;

		call->prepare();
		AWAIT((struck = make_failing(call, nth, &error), !is_too_soon(error)));
		errno = error;
		if (!struck) {
			CHECK(!error);
			printf("%u points, %u refusals\n", nth - 1, refusals);
			CHECK(refusals > 0);
			return;
		}
		CHECK(!error || error == ENOMEM || error == ENOBUFS || error == EFAULT ||
		      (code == HIDRA_IOC_UP && error == EIO));
		refusals += !!error;
		/* Only a reply that cannot be copied out comes after the effect. */
		if (error && error != EFAULT)
			AWAIT(call->make() >= 0 || ({ CHECK(is_too_soon(errno)); false; }));
	}
}

static void unload(void)
{
	CHECK(!syscall(SYS_delete_module, "hidra", O_NONBLOCK) || errno == ENOENT);
}

static int load(void)
{
	static int file;

	if (!file)
		WORKS(file = open("/lib/modules/hidra.ko", O_RDONLY));
	return syscall(SYS_finit_module, file, "", 0);
}

static void close_all(void)
{
	if (device >= 0)
		WORKS(close(device));
	if (peer >= 0)
		WORKS(close(peer));
	device = peer = -1;
}

static int open_in_a_new_namespace(void)
{
	return unshare(CLONE_NEWNET) ?: (device = open("/dev/hidra", O_RDWR));
}

static void rewind_events(void)
{
	close_all();
	device = open_on(subject);
	WORKS(ioctl(device, HIDRA_IOC_REWIND, &(struct hidra_rewind){ 0 }));
}

static int read_event(void)
{
	return read(device, room.data, sizeof(struct hidra_event));
}

static int request(unsigned long wanted)
{
	fill(&room, wanted, subject, &handles, PATIENCE_NS);
	if (wanted == HIDRA_IOC_STEP_REGISTER)
		room.step.deadline_ms = PATIENCE_MS;
	if (ioctl(device, wanted, &room))
		return -1;
	keep_handles(&handles, wanted, &room);
	return 0;
}

static int make_request(void)
{
	return request(code);
}

static void open_ports(void)
{
	struct hidra_port_open ours = { 0 };

	enter(other);
	peer = open_port(SERVICE, NULL);
	WORKS(ioctl(device, HIDRA_IOC_PORT_OPEN, &ours));
	if (code == HIDRA_IOC_PORT_RECEIVE || code == HIDRA_IOC_PORT_EXCHANGE)
		CHECK(send_one(peer, ours.address, room.data, MESSAGE_BYTES) == 1);
}

static bool has_a_member(void)
{
	WORKS(request(HIDRA_IOC_GROUP_LIST));
	return room.list.count > 0;
}

/* Makes all ready for the request to work. */
static void prepare_request(void)
{
	close_all();
	device = open_on(subject);
	switch (code) {
	case HIDRA_IOC_UP:
		take_down(subject);
		break;
	case HIDRA_IOC_DOWN:
		take_down(subject);
		bring_up(subject);
		break;
	case HIDRA_IOC_RECONFIGURE:
		form_cluster(sides);
		break;
	case HIDRA_IOC_FORCE_QUORUM:
		form_cluster(sides);
		take_down(other);
		break;
	case HIDRA_IOC_STEP_COMPLETE:
		WORKS(request(HIDRA_IOC_STEP_REGISTER));
		take_down(subject);
		bring_up(subject);
		handles.view = await_event(device, HIDRA_EVENT_RUN_STEP).view;
		break;
	case HIDRA_IOC_STEP_DROP:
		WORKS(request(HIDRA_IOC_STEP_REGISTER));
		break;
	case HIDRA_IOC_GROUP_LEAVE:
	case HIDRA_IOC_GROUP_LIST:
		open_ports();
		WORKS(request(HIDRA_IOC_GROUP_JOIN));
		AWAIT(has_a_member());
		break;
	case HIDRA_IOC_PORT_CLOSE:
	case HIDRA_IOC_PORT_SEND:
	case HIDRA_IOC_PORT_RECEIVE:
	case HIDRA_IOC_PORT_EXCHANGE:
	case HIDRA_IOC_PORT_WATCH:
	case HIDRA_IOC_PORT_CHECK_IN:
	case HIDRA_IOC_PORT_LIST:
	case HIDRA_IOC_GROUP_JOIN:
		open_ports();
		break;
	}
}

int main(int argc, char **argv)
{
	CHECK(argc == 2);
	slowdown = atoi(argv[1]);
	setbuf(stdout, NULL);
	fail_at_each_point("load", &(struct call){ unload, load });
	fail_at_each_point("open", &(struct call){ close_all, open_in_a_new_namespace });
	check_that_the_list_is_complete();

	make_pair(sides, true, true);
	form_cluster(sides);
	fail_at_each_point("read", &(struct call){ rewind_events, read_event });
	for (size_t i = 0; i < COUNT(REQUESTS); i++) {
		code = REQUESTS[i].code;
		fail_at_each_point(REQUESTS[i].name, &(struct call){ prepare_request, make_request });
		close_all();
		if (code == HIDRA_IOC_DOWN)
			bring_up(subject);
		if (code != HIDRA_IOC_FORCE_QUORUM)
			AWAIT(passes_a_message(sides));
	}
	return 0;
}
