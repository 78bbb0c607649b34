// SPDX-License-Identifier: GPL-2.0-only
/*
 * NICs on the lab's switches. A socket carries each frame after its big-endian length, as QEMU's
 * does. Unbinding this driver removes a NIC, even one that is up.
 *
 * The kernel's vector driver cannot stand in: it closes its socket when the interface goes down.
 */

#include <linux/etherdevice.h>
#include <linux/if_vlan.h>
#include <linux/moduleparam.h>
#include <linux/platform_device.h>
#include <linux/sizes.h>
#include <linux/unaligned.h>
#include <irq_kern.h>
#include <os.h>

#include "lab.h"

#define LENGTH_BYTES 4

static unsigned int node, mtu;
core_param(lab_node, node, uint, 0);
core_param(lab_mtu, mtu, uint, 0);

/* It outlasts its NIC, which may go in the middle of a frame. */
static struct link {
	int fd;
	u8 received[SZ_128K], unsent[SZ_64K];
	int start, end, unsent_bytes;
} links[2];
core_param(lab_link1, links[0].fd, int, 0);
core_param(lab_link2, links[1].fd, int, 0);

struct nic {
	struct link *link;
	struct napi_struct napi;
};

static netdev_tx_t transmit(struct sk_buff *skb, struct net_device *dev)
{
	struct link *link = ((struct nic *)netdev_priv(dev))->link;
	u8 *room = link->unsent + link->unsent_bytes;

	put_unaligned_be32(skb->len, room);
	skb_copy_bits(skb, 0, room + LENGTH_BYTES, skb->len);
	link->unsent_bytes += LENGTH_BYTES + skb->len;
	dev_sw_netstats_tx_add(dev, 1, skb->len);
	dev_consume_skb_any(skb);
	if (!netdev_xmit_more() || link->unsent_bytes > sizeof(link->unsent) / 2) {
		lab_write_all(link->fd, link->unsent, link->unsent_bytes);
		link->unsent_bytes = 0;
	}
	return NETDEV_TX_OK;
}

/* The next whole frame, or NULL once the socket is empty. */
static u8 *next_frame(struct link *link, u32 *length)
{
	for (;;) {
		u8 *first = link->received + link->start;
		int held = link->end - link->start, more;

		if (held >= LENGTH_BYTES && held - LENGTH_BYTES >= get_unaligned_be32(first)) {
			*length = get_unaligned_be32(first);
			link->start += LENGTH_BYTES + *length;
			return first + LENGTH_BYTES;
		}
		memmove(link->received, first, held);
		more = os_read_file(link->fd, link->received + held, sizeof(link->received) - held);
		link->start = 0;
		link->end = held + max(more, 0);
		if (more <= 0)
			return NULL;
	}
}

static int receive(struct napi_struct *napi, int budget)
{
	struct link *link = container_of(napi, struct nic, napi)->link;
	struct net_device *dev = napi->dev;
	int count;

	for (count = 0; count < budget; count++) {
		struct sk_buff *skb;
		u32 length;
		u8 *frame = next_frame(link, &length);

		if (!frame) {
			napi_complete_done(napi, count);
			break;
		}
		skb = netif_running(dev) ? napi_alloc_skb(napi, length) : NULL;
		if (!skb)
			continue;
		skb_put_data(skb, frame, length);
		skb->protocol = eth_type_trans(skb, dev);
		dev_sw_netstats_rx_add(dev, length);
		netif_receive_skb(skb);
	}
	return count;
}

static irqreturn_t on_input(int irq, void *nic)
{
	napi_schedule(&((struct nic *)nic)->napi);
	return IRQ_HANDLED;
}

static const struct net_device_ops operations = {
	.ndo_start_xmit = transmit,
	.ndo_set_mac_address = eth_mac_addr,
};

static int plug(struct platform_device *slot)
{
	struct net_device *dev = devm_alloc_etherdev(&slot->dev, sizeof(struct nic));
	struct nic *nic;
	int error;

	if (!dev)
		return -ENOMEM;
	nic = netdev_priv(dev);
	nic->link = &links[slot->id];
	SET_NETDEV_DEV(dev, &slot->dev);
	platform_set_drvdata(slot, dev);
	eth_hw_addr_set(dev, (u8[]){ 2, 0, 0, 0, slot->id, node });
	dev->netdev_ops = &operations;
	dev->mtu = dev->max_mtu = mtu;
	dev->pcpu_stat_type = NETDEV_PCPU_STAT_TSTATS;
	netif_napi_add(dev, &nic->napi, receive);
	error = register_netdev(dev);
	if (error)
		return error;
	napi_enable(&nic->napi);
	dev->irq = um_request_irq(UM_IRQ_ALLOC, nic->link->fd, IRQ_READ, on_input, 0, "lab-nic", nic);
	/* Frames that wait already raise no interrupt. */
	local_bh_disable();
	napi_schedule(&nic->napi);
	local_bh_enable();
	WARN_ON(dev->irq < 0);
	return 0;
}

static void unplug(struct platform_device *slot)
{
	struct net_device *dev = platform_get_drvdata(slot);
	struct nic *nic = netdev_priv(dev);

	um_free_irq(dev->irq, nic);
	napi_disable(&nic->napi);
	unregister_netdev(dev);
}

static struct platform_driver driver = { .probe = plug, .remove = unplug, .driver.name = "lab-nic" };

static int __init nic_init(void)
{
	for (int link = 0; link < ARRAY_SIZE(links) && links[link].fd; link++)
		platform_device_register_simple("lab-nic", link, NULL, 0);
	return platform_driver_register(&driver);
}
late_initcall(nic_init);
