// SPDX-License-Identifier: GPL-2.0-only

/* Data frames, which are built and read in their socket buffers. */

#include <linux/etherdevice.h>
#include <net/gso.h>
#include <net/sock.h>

/* Room for the link's header, with tags. A driver that needs more makes it. */
#define HEADROOM 64

struct sk_buff *hidra_frame_new(size_t length, u8 **bytes);
void hidra_frame_chain(struct sk_buff *first, struct sk_buff *last, struct sk_buff *next);
bool hidra_frames_send(struct sk_buff *first, struct socket *socket, const struct sockaddr_ll *to);
void hidra_frames_free(struct sk_buff *first);
struct sk_buff *hidra_frame_receive(struct socket *socket, size_t header_length);
u8 *hidra_frame_bytes(const struct sk_buff *skb, size_t *length);
bool hidra_frame_make_whole(struct sk_buff *skb);
void hidra_bursts_register(u16 ethertype);
void hidra_bursts_unregister(void);

/* It may sleep, so that data leaves the reserve for atomic allocations to heartbeats. */
struct sk_buff *hidra_frame_new(size_t length, u8 **bytes)
{
	struct sk_buff *skb = alloc_skb(HEADROOM + length, GFP_KERNEL | __GFP_NOWARN | __GFP_NORETRY);

	if (skb) {
		skb_reserve(skb, HEADROOM);
		skb_reset_network_header(skb);
		skb_reset_transport_header(skb);
		*bytes = __skb_put(skb, length);
	}
	return skb;
}

/* The frames behind the first are its fragment list, until the interface's queue has been passed. */
void hidra_frame_chain(struct sk_buff *first, struct sk_buff *last, struct sk_buff *next)
{
	struct skb_shared_info *burst = skb_shinfo(first);

	if (last == first) {
		burst->frag_list = next;
		burst->gso_type = SKB_GSO_FRAGLIST;
		burst->gso_size = first->len;
		burst->gso_segs = 1;
	} else {
		last->next = next;
	}
	burst->gso_size = max_t(unsigned int, burst->gso_size, next->len);
	burst->gso_segs++;
	first->len += next->len;
	first->data_len += next->len;
	first->truesize += next->truesize;
}

/* It takes the frames, whether or not the interface does. */
bool hidra_frames_send(struct sk_buff *first, struct socket *socket, const struct sockaddr_ll *to)
{
	unsigned int largest = skb_shinfo(first)->gso_size ?: first->len;
	struct sock *sk = socket->sk;
	struct net_device *dev;
	int verdict;

	guard(rcu)();
	dev = dev_get_by_index_rcu(sock_net(sk), to->sll_ifindex);
	if (!dev || !(READ_ONCE(dev->flags) & IFF_UP) || largest > READ_ONCE(dev->mtu) ||
	    sk_wmem_alloc_get(sk) >= sk->sk_sndbuf || dev->hard_header_len > HEADROOM ||
	    dev_hard_header(first, dev, ntohs(to->sll_protocol), to->sll_addr, NULL, first->len) < 0) {
		kfree_skb(first);
		return false;
	}
	first->dev = dev;
	first->protocol = to->sll_protocol;
	first->priority = sk->sk_priority;
	skb_set_owner_w(first, sk);
	/* Its checksum is left as none, so the first interface segments it, whatever that can offload. */
	verdict = dev_queue_xmit(first);
	return !net_xmit_eval(verdict);
}

void hidra_frames_free(struct sk_buff *first)
{
	consume_skb(first);
}

/* The frame no longer belongs to the socket, and may outlast it. */
struct sk_buff *hidra_frame_receive(struct socket *socket, size_t header_length)
{
	struct sk_buff_head *queue = &socket->sk->sk_receive_queue;
	struct sk_buff *skb = skb_queue_empty_lockless(queue) ? NULL : skb_dequeue(queue);

	if (skb) {
		skb_orphan(skb);
		/* If that fails, the frame is taken for a stranger's. */
		pskb_may_pull(skb, min_t(size_t, header_length, skb->len));
	}
	return skb;
}

u8 *hidra_frame_bytes(const struct sk_buff *skb, size_t *length)
{
	*length = skb_headlen(skb);
	return skb->data;
}

/* A capture may share the frame's bytes, and must not see them decrypted. */
bool hidra_frame_make_whole(struct sk_buff *skb)
{
	return !skb_linearize_cow(skb);
}

static struct sk_buff *segment(struct sk_buff *skb, netdev_features_t features)
{
	unsigned int header = skb_mac_header_len(skb);

	/* A program can send a large frame of this type too, but none with a fragment list. */
	if (skb_shinfo(skb)->gso_type != SKB_GSO_FRAGLIST || skb_tnl_header_len(skb) ||
	    header > HEADROOM)
		return ERR_PTR(-EINVAL);
	return skb_segment_list(skb, features, header);
}

static struct packet_offload bursts = { .callbacks.gso_segment = segment };

void hidra_bursts_register(u16 ethertype)
{
	bursts.type = htons(ethertype);
	dev_add_offload(&bursts);
}

void hidra_bursts_unregister(void)
{
	dev_remove_offload(&bursts);
}
