/*
 * A client of Corosync's stock libraries. It takes a command from each line of its input, and answers with
 * "= RESULT". It prints each callback on a line that begins with its library's name.
 */
#include <corosync/cfg.h>
#include <corosync/cmap.h>
#include <corosync/cpg.h>
#include <corosync/quorum.h>
#include <corosync/votequorum.h>
#include <fcntl.h>
#include <poll.h>
#include <qb/qbipcc.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

static cpg_handle_t cpg;
static quorum_handle_t quorum;
static votequorum_handle_t votes;
static cmap_handle_t cmap;
static corosync_cfg_handle_t cfg;
static struct cpg_name group;
static bool is_deaf, agrees;
static unsigned long flooded;

static unsigned char pattern(size_t place)
{
	return place % 251;
}

static void print_nodes(const char *label, const uint32_t *nodes, size_t count)
{
	printf(" %s", label);
	for (size_t i = 0; i < count; i++)
		printf(" %u", nodes[i]);
}

static void print_processes(const char *label, const struct cpg_address *list, size_t count)
{
	printf(" %s", label);
	for (size_t i = 0; i < count; i++)
		printf(" <%u/%u>:%u", list[i].nodeid, list[i].pid, list[i].reason);
}

static void delivered(cpg_handle_t handle, const struct cpg_name *name, uint32_t node, uint32_t pid,
		      void *message, size_t length)
{
	const unsigned char *bytes = message;
	size_t intact = 0;

	while (intact < length && bytes[intact] == pattern(intact))
		intact++;
	if (length == 65536 && intact == length)
		flooded++;
	else
		printf("cpg message in %u:%.*s from <%u/%u> of %zu bytes, %zu intact\n", name->length,
		       name->length, name->value, node, pid, length, intact);
}

static int by_node(const void *one, const void *other)
{
	return ((const struct cpg_address *)one)->nodeid - ((const struct cpg_address *)other)->nodeid;
}

static void changed(cpg_handle_t handle, const struct cpg_name *name, const struct cpg_address *members,
		    size_t count, const struct cpg_address *left, size_t left_count,
		    const struct cpg_address *joined, size_t joined_count)
{
	/* Corosync lists those who come at a merge as it happens to have heard of them. */
	qsort((void *)joined, joined_count, sizeof(*joined), by_node);
	printf("cpg change in %u:%.*s", name->length, name->length, name->value);
	print_processes("members", members, count);
	print_processes("left", left, left_count);
	print_processes("joined", joined, joined_count);
	puts("");
}

static void cpg_ring(cpg_handle_t handle, struct cpg_ring_id ring, uint32_t count, const uint32_t *nodes)
{
	printf("cpg ring %u #%lu", ring.nodeid, ring.seq);
	print_nodes("members", nodes, count);
	puts(".");
}

static void quorum_changed(quorum_handle_t handle, uint32_t quorate, struct quorum_ring_id ring,
			   uint32_t count, const uint32_t *nodes)
{
	printf("quorum ring %u #%lu quorate %u", ring.nodeid, ring.seq, quorate);
	print_nodes("members", nodes, count);
	puts(".");
}

static void quorum_nodes(quorum_handle_t handle, struct quorum_ring_id ring, uint32_t count,
			 const uint32_t *nodes, uint32_t joined_count, const uint32_t *joined,
			 uint32_t left_count, const uint32_t *left)
{
	printf("quorum ring %u #%lu", ring.nodeid, ring.seq);
	print_nodes("members", nodes, count);
	print_nodes("left", left, left_count);
	print_nodes("joined", joined, joined_count);
	puts(".");
}

static void votes_changed(votequorum_handle_t handle, uint64_t context, uint32_t quorate, uint32_t count,
			  votequorum_node_t *nodes)
{
	printf("votequorum context %lu quorate %u states", context, quorate);
	for (uint32_t i = 0; i < count; i++)
		printf(" %u:%u", nodes[i].nodeid, nodes[i].state);
	puts(".");
}

static void votes_nodes(votequorum_handle_t handle, uint64_t context, votequorum_ring_id_t ring,
			uint32_t count, uint32_t *nodes)
{
	printf("votequorum ring %u #%lu", ring.nodeid, ring.seq);
	print_nodes("members", nodes, count);
	puts(".");
}

static void key_changed(cmap_handle_t handle, cmap_track_handle_t track, int32_t event, const char *key,
			struct cmap_notify_value new, struct cmap_notify_value old, void *data)
{
	printf("cmap change %d of %s from %u:%.*s to %u:%.*s.\n", event, key, old.type, (int)old.len,
	       (const char *)old.data, new.type, (int)new.len, (const char *)new.data);
}

static void asked_to_shut_down(corosync_cfg_handle_t handle, corosync_cfg_shutdown_flags_t flags)
{
	printf("cfg question %u\n", flags);
	corosync_cfg_replyto_shutdown(handle, agrees);
}

static cs_error_t send_pattern(size_t length)
{
	unsigned char *bytes = malloc(length + 1);
	struct iovec part = { bytes, length };
	cs_error_t result;

	for (size_t i = 0; i < length; i++)
		bytes[i] = pattern(i);
	while ((result = cpg_mcast_joined(cpg, CPG_TYPE_AGREED, &part, 1)) == CS_ERR_TRY_AGAIN)
		usleep(1000);
	free(bytes);
	return result;
}

/* Each message comes back before the next, so only those who do not read fall behind. */
static cs_error_t flood(unsigned long count)
{
	cs_error_t result = CS_OK;

	for (unsigned long end = flooded + count; flooded < end && result == CS_OK;) {
		unsigned long before = flooded;

		for (result = send_pattern(65536); result == CS_OK && flooded == before;)
			result = cpg_dispatch(cpg, CS_DISPATCH_ONE);
	}
	return result;
}

/* Goes past the library, to do what it never would. Returns the status of the last response. */
static int garble(void)
{
	struct qb_ipc_request_header local_node = { 4, sizeof(local_node) };
	struct qb_ipc_request_header lies[] = { { 0, 16 }, { 0, 1 << 30 }, { 0, -1 }, { 99, 16 } };
	struct qb_ipc_response_header response[2];
	qb_ipcc_connection_t *connection = qb_ipcc_connect("cpg", 1 << 20);
	int fd, saved;

	if (!connection || qb_ipcc_connect("cpg", 1 << 28))
		return -1;
	for (size_t i = 0; i < sizeof(lies) / sizeof(*lies); i++) {
		qb_ipcc_send(connection, &lies[i], sizeof(*lies));
		if (qb_ipcc_recv(connection, response, sizeof(response), -1) < 0 ||
		    response->error != CS_ERR_INVALID_PARAM)
			return -2;
	}
	/* A request without its announcement, as of a client that is stopped between the two. */
	qb_ipcc_fd_get(connection, &fd);
	saved = dup(fd);
	dup2(open("/dev/null", O_RDWR), fd);
	qb_ipcc_send(connection, &local_node, sizeof(local_node));
	dup2(saved, fd);
	qb_ipcc_send(connection, &local_node, sizeof(local_node));
	if (qb_ipcc_recv(connection, response, sizeof(response), -1) < 0)
		return -3;
	/* And an announcement without its request. */
	qb_ipcc_fd_get(qb_ipcc_connect("cpg", 1 << 20), &fd);
	if (write(fd, "", 1) != 1 || poll(&(struct pollfd){ .fd = fd }, 1, -1) != 1)
		return -4;
	return response->error;
}

static long run(char *line)
{
	char *command = strsep(&line, " ");
	cmap_track_handle_t track;
	cs_error_t result;

	if (!strcmp(command, "join")) {
		/* Pacemaker and DLM count the null too. */
		group.length = strlen(line) + 1;
		memcpy(group.value, line, group.length);
		while ((result = cpg_join(cpg, &group)) == CS_ERR_TRY_AGAIN)
			usleep(1000);
		return result;
	}
	if (!strcmp(command, "leave"))
		return cpg_leave(cpg, &group);
	if (!strcmp(command, "send"))
		return send_pattern(atol(line));
	if (!strcmp(command, "send-and-exit"))
		_exit(send_pattern(atol(line)) != CS_OK);
	if (!strcmp(command, "flood"))
		return flood(atol(line));
	if (!strcmp(command, "flooded"))
		return flooded;
	if (!strcmp(command, "deaf"))
		return is_deaf = atoi(line), CS_OK;
	if (!strcmp(command, "garble"))
		return garble();
	if (!strcmp(command, "track"))
		return quorum_trackstart(quorum, CS_TRACK_CHANGES) * votequorum_trackstart(votes, 7, CS_TRACK_CHANGES);
	if (!strcmp(command, "track-keys"))
		return cmap_track_add(cmap, line, 15, key_changed, NULL, &track);
	if (!strcmp(command, "agree"))
		return agrees = atoi(line), corosync_cfg_trackstart(cfg, 0);
	return CS_ERR_LIBRARY;
}

static void connect_all(void)
{
	cpg_model_v1_data_t of_cpg = { CPG_MODEL_V1, delivered, changed, cpg_ring,
				       CPG_MODEL_V1_DELIVER_INITIAL_TOTEM_CONF };
	quorum_model_v1_data_t of_quorum = { QUORUM_MODEL_V1, quorum_changed, quorum_nodes };
	votequorum_callbacks_t of_votes = { votes_changed, NULL, votes_nodes };
	corosync_cfg_callbacks_t of_cfg = { asked_to_shut_down };
	uint32_t type;

	if (cpg_model_initialize(&cpg, CPG_MODEL_V1, (cpg_model_data_t *)&of_cpg, NULL) != CS_OK ||
	    quorum_model_initialize(&quorum, QUORUM_MODEL_V1, (quorum_model_data_t *)&of_quorum, &type, NULL) != CS_OK ||
	    type != QUORUM_SET || votequorum_initialize(&votes, &of_votes) != CS_OK ||
	    cmap_initialize(&cmap) != CS_OK || corosync_cfg_initialize(&cfg, &of_cfg) != CS_OK) {
		puts("cannot connect");
		exit(1);
	}
}

int main(void)
{
	struct pollfd fds[6] = { { .fd = STDIN_FILENO } };
	char line[256];

	setlinebuf(stdout);
	setbuf(stdin, NULL);
	connect_all();
	cpg_fd_get(cpg, &fds[1].fd);
	quorum_fd_get(quorum, &fds[2].fd);
	votequorum_fd_get(votes, &fds[3].fd);
	cmap_fd_get(cmap, &fds[4].fd);
	corosync_cfg_fd_get(cfg, &fds[5].fd);
	for (int i = 0; i < 6; i++)
		fds[i].events = POLLIN;
	/* As Pacemaker does, it takes one event each time that a descriptor is readable. */
	while (poll(fds, is_deaf ? 1 : 6, -1) > 0) {
		if (fds[0].revents) {
			if (!fgets(line, sizeof(line), stdin))
				return 0;
			printf("= %ld\n", run(strtok(line, "\n")));
		} else if ((fds[1].revents && cpg_dispatch(cpg, CS_DISPATCH_ONE) != CS_OK) ||
			   (fds[2].revents && quorum_dispatch(quorum, CS_DISPATCH_ONE) != CS_OK) ||
			   (fds[3].revents && votequorum_dispatch(votes, CS_DISPATCH_ONE) != CS_OK) ||
			   (fds[4].revents && cmap_dispatch(cmap, CS_DISPATCH_ONE) != CS_OK) ||
			   (fds[5].revents && corosync_cfg_dispatch(cfg, CS_DISPATCH_ONE) != CS_OK)) {
			break;
		}
	}
	puts("disconnected");
	return 1;
}
