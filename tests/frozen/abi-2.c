/* What version 2 adds to the ioctl ABI. Every later header must satisfy this file, which is never edited. */

#include "abi-1.c"

LIMIT(ABI_VERSION, 2); LIMIT(RESERVE_PORTS, 128);

STRUCT(status, 1944); FIELD(status, fenced_at_ns, 1912, 8); FIELD(status, quarantine_ns, 1920, 8);
FIELD(status, quarantine_reason, 1928, 4); FIELD(status, key_ids, 1932, 8);
FIELD(status, master_ifindex, 1940, 4);

STRUCT(counters, 688); FIELD(counters, last_sync_ns, 664, 8); FIELD(counters, worst_sync_ns, 672, 8);
FIELD(counters, pending_sync_ns, 680, 8);

VALUE(DOWN_REVERTED, 11); VALUE(STATUS_HEARS_VIEW, 64); VALUE(LINK_LACKS_KEY, 8);
VALUE(RECONFIGURE_FORWARD_ONLY, 1); VALUE(STEP_LEAVE_ON_ABANDON, 8);
VALUE(PORT_RESERVE, 1); VALUE(PORT_YIELDS, 2); VALUE(PORT_DRAINS, 4); VALUE(JOIN_RESERVE, 1);
VALUE(DELIVERY_DRAIN, 6); VALUE(DELIVERY_DRAINED, 7);

STRUCT(port_exchange, 56); FIELD(port_exchange, send, 0, 24); FIELD(port_exchange, receive, 24, 32);
VALUE(NR_PORT_EXCHANGE, 26); VALUE(PACKED_GAP, 2);
