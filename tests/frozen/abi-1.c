/* Version 1 of the ioctl ABI. Every later header must satisfy this file, which is never edited. */

#include <stddef.h>

#include "hidra.h"

#define STRUCT(name, bytes) _Static_assert(sizeof(struct hidra_##name) >= bytes, "it shrank")
#define FIELD(name, field, offset, bytes)                                      \
	_Static_assert(offsetof(struct hidra_##name, field) == offset &&       \
		       sizeof(((struct hidra_##name *)0)->field) == bytes, "it moved")
#define VALUE(name, value) _Static_assert(HIDRA_##name == value, "it changed")
#define LIMIT(name, value) _Static_assert(HIDRA_##name >= value, "it fell")

STRUCT(rewind, 4); FIELD(rewind, flags, 0, 4);

STRUCT(node_bits, 16); FIELD(node_bits, words, 0, 16);

STRUCT(event, 128); FIELD(event, kind, 0, 4); FIELD(event, view, 4, 4); FIELD(event, time_ns, 8, 8);
FIELD(event, took_ns, 16, 8); FIELD(event, count, 24, 8); FIELD(event, members, 32, 16);
FIELD(event, arrived, 48, 16); FIELD(event, left, 64, 16); FIELD(event, step, 80, 4);
FIELD(event, registration, 84, 4); FIELD(event, pid, 88, 4); FIELD(event, reason, 92, 4);
FIELD(event, node, 96, 4); FIELD(event, other, 100, 4); FIELD(event, reserved, 104, 24);

STRUCT(link_address, 24); FIELD(link_address, address, 0, 16); FIELD(link_address, udp_port, 16, 4);
FIELD(link_address, reserved, 20, 4);

STRUCT(key, 32); FIELD(key, bytes, 0, 32);

STRUCT(set_keys, 24); FIELD(set_keys, keys, 0, 8); FIELD(set_keys, key_count, 8, 4);
FIELD(set_keys, flags, 12, 4); FIELD(set_keys, node, 16, 4); FIELD(set_keys, reserved, 20, 4);

STRUCT(link_entry, 48); FIELD(link_entry, hears, 0, 16); FIELD(link_entry, round_trip_ns, 16, 8);
FIELD(link_entry, node, 24, 4); FIELD(link_entry, link, 28, 4); FIELD(link_entry, flags, 32, 4);
FIELD(link_entry, frame_bytes, 36, 4); FIELD(link_entry, probes, 40, 4); FIELD(link_entry, lost, 44, 4);

STRUCT(link_list, 16); FIELD(link_list, entries, 0, 8); FIELD(link_list, capacity, 8, 4);
FIELD(link_list, count, 12, 4);

STRUCT(version, 8); FIELD(version, abi, 0, 4); FIELD(version, backend, 4, 4);

STRUCT(node_entry, 32); FIELD(node_entry, id, 0, 4); FIELD(node_entry, votes, 4, 4);
FIELD(node_entry, address, 8, 16); FIELD(node_entry, udp_port, 24, 4); FIELD(node_entry, flags, 28, 4);

STRUCT(up, 144); FIELD(up, name, 0, 64); FIELD(up, nodes, 64, 8); FIELD(up, node_count, 72, 4);
FIELD(up, node, 76, 4); FIELD(up, tie_breaker, 80, 4); FIELD(up, heartbeat_us, 84, 4);
FIELD(up, lease_us, 88, 4); FIELD(up, mtu, 92, 4); FIELD(up, ifindex, 96, 4); FIELD(up, state_fd, 100, 4);
FIELD(up, port_gid, 104, 4); FIELD(up, flags, 108, 4); FIELD(up, keys, 112, 8); FIELD(up, key_count, 120, 4);
FIELD(up, second_ifindex, 124, 4); FIELD(up, second_link, 128, 8); FIELD(up, watchdog_fd, 136, 4);
FIELD(up, watchdog_ms, 140, 4);

STRUCT(down, 4); FIELD(down, flags, 0, 4);

STRUCT(member, 12); FIELD(member, id, 0, 4); FIELD(member, incarnation, 4, 4); FIELD(member, joined, 8, 4);

STRUCT(status, 1912); FIELD(status, name, 0, 64); FIELD(status, lease_end_ns, 64, 8);
FIELD(status, now_ns, 72, 8); FIELD(status, configured, 80, 16); FIELD(status, seeking, 96, 16);
FIELD(status, mismatched, 112, 16); FIELD(status, node, 128, 4); FIELD(status, incarnation, 132, 4);
FIELD(status, state, 136, 4); FIELD(status, role, 140, 4); FIELD(status, down_reason, 144, 4);
FIELD(status, flags, 148, 4); FIELD(status, view, 152, 4); FIELD(status, master, 156, 4);
FIELD(status, step, 160, 4); FIELD(status, votes, 164, 4); FIELD(status, total_votes, 168, 4);
FIELD(status, heartbeat_us, 172, 4); FIELD(status, lease_us, 176, 4); FIELD(status, member_count, 180, 4);
FIELD(status, members, 184, 1536); FIELD(status, witnesses, 1720, 16); FIELD(status, quarantined, 1736, 16);
FIELD(status, charter, 1752, 4); FIELD(status, tie_breaker, 1756, 4); FIELD(status, watchdog_ms, 1760, 4);
FIELD(status, wire_version, 1764, 4); FIELD(status, key_count, 1768, 4); FIELD(status, key_in_use, 1772, 4);
FIELD(status, link_count, 1776, 4); FIELD(status, mtu, 1780, 4); FIELD(status, node_votes, 1784, 128);

STRUCT(counters, 664); FIELD(counters, sent, 0, 256); FIELD(counters, received, 256, 256);
FIELD(counters, rejected_malformed, 512, 8); FIELD(counters, rejected_version, 520, 8);
FIELD(counters, rejected_cluster, 528, 8); FIELD(counters, rejected_config, 536, 8);
FIELD(counters, rejected_address, 544, 8); FIELD(counters, send_failures, 552, 8);
FIELD(counters, views, 560, 8); FIELD(counters, worst_lateness_ns, 568, 8);
FIELD(counters, data_frames_sent, 576, 8); FIELD(counters, data_frames_received, 584, 8);
FIELD(counters, retransmissions, 592, 8); FIELD(counters, messages_sent, 600, 8);
FIELD(counters, messages_received, 608, 8); FIELD(counters, outbound_bytes, 616, 8);
FIELD(counters, inbound_bytes, 624, 8); FIELD(counters, rejected_key, 632, 8);
FIELD(counters, rejected_forged, 640, 8); FIELD(counters, rejected_replay, 648, 8);
FIELD(counters, link_switches, 656, 8);

STRUCT(lease_page, 32); FIELD(lease_page, serve_until_ns, 0, 8); FIELD(lease_page, member_until_ns, 8, 8);
FIELD(lease_page, joined, 16, 8); FIELD(lease_page, view, 24, 8);

STRUCT(address, 12); FIELD(address, node, 0, 4); FIELD(address, joined, 4, 4); FIELD(address, port, 8, 4);

STRUCT(port_open, 24); FIELD(port_open, service, 0, 4); FIELD(port_open, check_in_ms, 4, 4);
FIELD(port_open, flags, 8, 4); FIELD(port_open, address, 12, 12);

STRUCT(port_close, 4); FIELD(port_close, flags, 0, 4);

STRUCT(outgoing, 24); FIELD(outgoing, to, 0, 12); FIELD(outgoing, length, 12, 4);
FIELD(outgoing, data, 16, 8);

STRUCT(port_send, 24); FIELD(port_send, messages, 0, 8); FIELD(port_send, timeout_ns, 8, 8);
FIELD(port_send, count, 16, 4); FIELD(port_send, sent, 20, 4);

STRUCT(delivery, 40); FIELD(delivery, kind, 0, 4); FIELD(delivery, length, 4, 4);
FIELD(delivery, stamp, 8, 8); FIELD(delivery, address, 16, 12); FIELD(delivery, reason, 28, 4);
FIELD(delivery, membership, 32, 4); FIELD(delivery, reserved, 36, 4);

STRUCT(port_receive, 32); FIELD(port_receive, buffer, 0, 8); FIELD(port_receive, timeout_ns, 8, 8);
FIELD(port_receive, capacity, 16, 4); FIELD(port_receive, limit, 20, 4); FIELD(port_receive, count, 24, 4);
FIELD(port_receive, length, 28, 4);

STRUCT(port_watch, 24); FIELD(port_watch, timeout_ns, 0, 8); FIELD(port_watch, address, 8, 12);
FIELD(port_watch, flags, 20, 4);

STRUCT(port_check_in, 4); FIELD(port_check_in, flags, 0, 4);

STRUCT(group_join, 72); FIELD(group_join, name, 0, 64); FIELD(group_join, flags, 64, 4);
FIELD(group_join, membership, 68, 4);

STRUCT(group_leave, 4); FIELD(group_leave, membership, 0, 4);

STRUCT(port_entry, 48); FIELD(port_entry, inbound_bytes, 0, 8); FIELD(port_entry, outbound_bytes, 8, 8);
FIELD(port_entry, address, 16, 12); FIELD(port_entry, service, 28, 4); FIELD(port_entry, pid, 32, 4);
FIELD(port_entry, uid, 36, 4); FIELD(port_entry, fenced, 40, 4); FIELD(port_entry, check_in_ms, 44, 4);

STRUCT(port_list, 16); FIELD(port_list, entries, 0, 8); FIELD(port_list, capacity, 8, 4);
FIELD(port_list, count, 12, 4);

STRUCT(group_entry, 88); FIELD(group_entry, name, 0, 64); FIELD(group_entry, stamp, 64, 8);
FIELD(group_entry, address, 72, 12); FIELD(group_entry, reserved, 84, 4);

STRUCT(group_list, 80); FIELD(group_list, entries, 0, 8); FIELD(group_list, capacity, 8, 4);
FIELD(group_list, count, 12, 4); FIELD(group_list, name, 16, 64);

STRUCT(port_page, 8); FIELD(port_page, valid_until_ns, 0, 8);

STRUCT(reconfigure, 48); FIELD(reconfigure, nodes, 0, 8); FIELD(reconfigure, second_link, 8, 8);
FIELD(reconfigure, node_count, 16, 4); FIELD(reconfigure, tie_breaker, 20, 4);
FIELD(reconfigure, heartbeat_us, 24, 4); FIELD(reconfigure, lease_us, 28, 4);
FIELD(reconfigure, watchdog_ms, 32, 4); FIELD(reconfigure, flags, 36, 4); FIELD(reconfigure, node, 40, 4);
FIELD(reconfigure, reserved, 44, 4);

STRUCT(force_quorum, 24); FIELD(force_quorum, survivors, 0, 16); FIELD(force_quorum, flags, 16, 4);
FIELD(force_quorum, reserved, 20, 4);

STRUCT(step_register, 16); FIELD(step_register, step, 0, 4); FIELD(step_register, deadline_ms, 4, 4);
FIELD(step_register, flags, 8, 4); FIELD(step_register, registration, 12, 4);

STRUCT(step_complete, 12); FIELD(step_complete, registration, 0, 4); FIELD(step_complete, view, 4, 4);
FIELD(step_complete, flags, 8, 4);

STRUCT(step_drop, 4); FIELD(step_drop, registration, 0, 4);

VALUE(IOC_MAGIC, 215); VALUE(MAX_NODES, 128); VALUE(NAME_BYTES, 64); VALUE(NR_REWIND, 5);
VALUE(HISTORY_EVENTS, 1024); VALUE(EVENT_MISSED, 1); VALUE(EVENT_UP, 2); VALUE(EVENT_DOWN, 3);
VALUE(EVENT_VIEW, 4); VALUE(EVENT_STEP_DONE, 5); VALUE(EVENT_OPEN, 6); VALUE(EVENT_CLOSED, 7);
VALUE(EVENT_SUSPENDED, 8); VALUE(EVENT_RESUMED, 9); VALUE(EVENT_EXCLUDED, 10); VALUE(EVENT_STEP_MISSED, 11);
VALUE(EVENT_RUN_STEP, 12); VALUE(EVENT_QUARANTINED, 13); VALUE(EVENT_CHARTER, 14); VALUE(CAUSE_FORMED, 1);
VALUE(CAUSE_JOIN, 2); VALUE(CAUSE_SILENCE, 3); VALUE(CAUSE_GOODBYE, 4); VALUE(CAUSE_RESYNC, 5);
VALUE(CAUSE_BROKEN_LINK, 6); VALUE(CAUSE_CHARTER, 7); VALUE(MISS_DEADLINE, 1); VALUE(MISS_FAILED, 2);
VALUE(MISS_OWNER_DIED, 3); VALUE(MISS_NO_FENCING, 4); VALUE(NR_LINK_LIST, 32); VALUE(NR_SET_KEYS, 33);
VALUE(MAX_LINKS, 2); LIMIT(MAX_KEYS, 2); VALUE(KEY_BYTES, 32); VALUE(LINK_IN, 1); VALUE(LINK_OUT, 2);
VALUE(LINK_NARROW, 4); VALUE(NR_VERSION, 0); VALUE(NR_UP, 1); VALUE(NR_DOWN, 2); VALUE(NR_STATUS, 3);
VALUE(NR_COUNTERS, 4); VALUE(BACKEND_MODULE, 1); VALUE(BACKEND_DAEMON, 2); VALUE(MIN_MTU, 1200);
LIMIT(MAX_MTU, 9000); VALUE(NODE_WITNESS, 1); VALUE(UP_BOOTSTRAP, 1); VALUE(UP_PORT_GID, 2);
VALUE(UP_WATCHDOG, 4); LIMIT(MAX_WATCHDOG_MS, 600000); VALUE(STATE_DOWN, 0); VALUE(STATE_INIT, 1);
VALUE(STATE_STEPS, 2); VALUE(STATE_MONITORING, 3); VALUE(STATE_RECONF, 4); VALUE(ROLE_UNKNOWN, 0);
VALUE(ROLE_MASTER, 1); VALUE(ROLE_SLAVE, 2); VALUE(ROLE_BEGINNER, 3); VALUE(DOWN_NEVER_UP, 0);
VALUE(DOWN_REQUESTED, 1); VALUE(DOWN_DUPLICATE_ID, 2); VALUE(DOWN_STEP_MISSED, 3); VALUE(DOWN_OWNER_DIED, 4);
VALUE(DOWN_DISK_FAILED, 5); VALUE(DOWN_BROKEN_INVARIANT, 6); VALUE(DOWN_REMOVED, 7); VALUE(DOWN_FENCED, 8);
VALUE(DOWN_NO_WATCHDOG, 9); VALUE(DOWN_SHUTDOWN, 10); VALUE(STATUS_QUORATE, 1); VALUE(STATUS_OPEN, 2);
VALUE(STATUS_VOTER, 4); VALUE(STATUS_CHARTER_DIFFERS, 8); VALUE(STATUS_CHARTER_PENDING, 16);
VALUE(STATUS_WATCHDOG, 32); VALUE(FRAME_KINDS, 32); VALUE(MAP_LEASE_PAGE, 0); VALUE(NR_PORT_OPEN, 16);
VALUE(NR_PORT_CLOSE, 17); VALUE(NR_PORT_SEND, 18); VALUE(NR_PORT_RECEIVE, 19); VALUE(NR_PORT_WATCH, 20);
VALUE(NR_PORT_CHECK_IN, 21); VALUE(NR_GROUP_JOIN, 22); VALUE(NR_GROUP_LEAVE, 23); VALUE(NR_PORT_LIST, 24);
VALUE(NR_GROUP_LIST, 25); LIMIT(MAX_MESSAGE_BYTES, 16777216); LIMIT(MAX_BATCH, 256);
LIMIT(MAX_SERVICE, 65535); LIMIT(MAX_PORTS, 1024); LIMIT(MAX_GROUP_MEMBERS, 32768); VALUE(FOREVER, -1);
VALUE(DELIVERY_MESSAGE, 1); VALUE(DELIVERY_GONE, 2); VALUE(DELIVERY_JOINED, 3); VALUE(DELIVERY_LEFT, 4);
VALUE(DELIVERY_FENCED, 5); VALUE(GONE_CLOSED, 1); VALUE(GONE_DIED, 2); VALUE(GONE_MISSED_CHECK_IN, 3);
VALUE(GONE_OVERFLOW, 4); VALUE(GONE_NODE_LEFT, 5); VALUE(GONE_BUSY, 6); VALUE(MAP_PORT_PAGE, 1);
VALUE(NR_RECONFIGURE, 34); VALUE(NR_FORCE_QUORUM, 35); VALUE(NR_STEP_REGISTER, 8); VALUE(NR_STEP_COMPLETE, 9);
VALUE(NR_STEP_DROP, 10); LIMIT(MAX_STEP, 1000); LIMIT(MAX_REGISTRATIONS, 256);
LIMIT(MAX_STEP_DEADLINE_MS, 3600000); VALUE(STEP_LEAVE_ON_MISS, 1); VALUE(STEP_LEAVE_ON_DEATH, 2);
VALUE(STEP_AFTER_FENCING, 4); VALUE(COMPLETE_FAILED, 1);
