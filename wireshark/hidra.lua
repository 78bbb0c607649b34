-- A Wireshark dissector for versions 1 and 2 of HIDRA's wire. docs/wire.md describes the frames.
-- It has no keys, so it shows a body only if the cluster runs with `insecure = true`.

local WIRE_VERSIONS = { true, true }
local HEADER_BYTES, TAG_BYTES = 37, 16
local HAS_KEPT = 1
local NOT_CAPTURED = {}

local control_plane = Proto("hidra", "HIDRA")
local data_plane = Proto("hidra_data", "HIDRA data")
local malformed = ProtoExpert.new("hidra.malformed", "Malformed frame", expert.group.MALFORMED, expert.severity.ERROR)
local fields = {}

-- A *part* is a function of a cursor and a tree. It takes its bytes, shows them, and may return them.

local function take(cursor, length)
    if cursor.offset + length > cursor.limit then error("it is cut short", 0) end
    if cursor.offset + length > cursor.frame:len() then error(NOT_CAPTURED) end
    cursor.offset = cursor.offset + length
    return cursor.frame(cursor.offset - length, length)
end

local function field(name, type, ...)
    fields[name] = fields[name] or ProtoField[type]("hidra." .. name, name, ...)
    return fields[name]
end

local function leaf(name, type, length, ...)
    local shown = field(name, type, ...)
    return function(cursor, tree)
        local range = take(cursor, length)
        return range, tree:add(shown, range)
    end
end

local function u8(name, names) return leaf(name, "uint8", 1, base.DEC, names) end
local function u16(name) return leaf(name, "uint16", 2) end
local function u32(name) return leaf(name, "uint32", 4) end
local function u64(name) return leaf(name, "uint64", 8) end
local function hex32(name) return leaf(name, "uint32", 4, base.HEX) end
local function flag(name) return leaf(name, "bool", 1) end
local function bytes(name, length) return leaf(name, "bytes", length) end

local function all(...)
    local parts = { ... }
    return function(cursor, tree)
        for _, part in ipairs(parts) do part(cursor, tree) end
    end
end

local function under(label, ...)
    local parts = all(...)
    return function(cursor, tree)
        local start, subtree = cursor.offset, tree:add(cursor.frame(cursor.offset, 0), label)
        parts(cursor, subtree)
        subtree:set_len(cursor.offset - start)
    end
end

local function when(condition, part)
    return function(cursor, tree)
        if condition(cursor, tree):uint() ~= 0 then part(cursor, tree) end
    end
end

local function rest(name)
    local shown = field(name, "bytes")
    return function(cursor, tree)
        if cursor.offset < cursor.limit then tree:add(shown, take(cursor, cursor.limit - cursor.offset)) end
    end
end

local function many(part)
    return function(cursor, tree)
        while cursor.offset < cursor.limit do part(cursor, tree) end
    end
end

-- A 16-bit length, and a part that fills as many bytes.
local function sized(part)
    return function(cursor, tree)
        local limit, range = cursor.limit, take(cursor, 2)
        if cursor.offset + range:uint() > limit then error("a length exceeds it", 0) end
        cursor.limit = cursor.offset + range:uint()
        part(cursor, tree)
        cursor.limit = limit
    end
end

-- A set of nodes. It leaves their ids in the cursor, for `each_node`.
local function nodes(name)
    local shown = field(name, "string")
    return function(cursor, tree)
        local range = take(cursor, 16)
        cursor.ids = {}
        for id = 1, 128 do
            if range:bitfield(128 - id, 1) == 1 then table.insert(cursor.ids, id) end
        end
        tree:add(shown, range, table.concat(cursor.ids, " "))
    end
end

local function each_node(part)
    return function(cursor, tree)
        for _, id in ipairs(cursor.ids) do under("node " .. id, part)(cursor, tree) end
    end
end

-- A tag, which picks `{ NAME, part... }` from `variants`.
local function one_of(name, variants)
    local names, parts = {}, {}
    for tag, variant in ipairs(variants) do
        names[tag], parts[tag] = variant[1], all(select(2, (table.unpack or unpack)(variant)))
    end
    local tag_part = u8(name, names)
    return function(cursor, tree)
        local range, item = tag_part(cursor, tree)
        local part = parts[range:uint()] or error("it has an unknown " .. name, 0)
        table.insert(cursor.summary, names[range:uint()])
        part(cursor, item)
    end
end

-- The control plane

local CAUSES = { "formed", "join", "silence", "goodbye", "resync", "broken link", "charter" }
local ballot = under("ballot", u32("round"), u8("beginner"), u32("beginner_incarnation"))
local barrier = all(u16("step"), u8("slowest"))
local view_ref = under("view", ballot, u8("cause", CAUSES), u8("node"), u8("other"), nodes("members"),
    each_node(all(u32("member_incarnation"), u32("joined"))))
local hold = under("hold", u32("view"), nodes("holders"), u64("remaining_ns"))
local charter_tag = all(bytes("charter_digest", 8), flag("settled"))
local charter_nodes, witnesses, votes = nodes("nodes"), nodes("witnesses"), each_node(u8("votes"))
local function charter_votes(cursor, tree)
    charter_nodes(cursor, tree)
    local ids = cursor.ids
    witnesses(cursor, tree)
    cursor.ids = ids
    votes(cursor, tree)
end
local revision = under("charter", u32("generation"), u64("heartbeat_ns"), u64("lease_ns"), u32("watchdog_ms"),
    u8("tie_breaker"), charter_votes)
local profile = all(u8("oldest_version"), u8("newest_version"), hex32("held_key"), hex32("held_key"),
    hex32("key_in_use"), u32("watchdog_ms"), nodes("hears"), nodes("hears_on_second"), rest("padding"))

local control = one_of("kind", {
    { "JOIN", u32("round"), flag("voter"), nodes("reached"), charter_tag },
    { "CHANGE", ballot, charter_tag },
    { "ALIVE", ballot, flag("voter"), u32("joined"), hold, view_ref, charter_tag },
    { "SETMEM", u64("wait_ns"), view_ref, charter_tag },
    { "NEWMEM", view_ref, charter_tag },
    { "STEP", ballot, barrier, charter_tag },
    { "ENDS", ballot, u16("next_step"), flag("durable"), charter_tag },
    { "ENDP", ballot, charter_tag },
    { "PING", ballot, charter_tag },
    { "LEASE", ballot, barrier, u64("stamp"), u64("remaining_ns"), nodes("members"), each_node(u64("echo")),
        charter_tag },
    { "ECHO", ballot, u64("master_stamp"), u64("stamp"), u16("next_step"), u8("suspect"), charter_tag },
    { "HERE", u32("view"), nodes("members"), charter_tag },
    { "OUTBID", ballot, u32("promised_round"), charter_tag },
    { "GOODBYE", u32("view"), flag("orderly"), charter_tag },
    { "REFUSE", u8("impostor"), u32("impostor_incarnation"), charter_tag },
    { "CHARTER", u32("accepted"), u32("installed"), revision, when(flag("pending"), all(revision, flag("bound"))),
        charter_tag },
    { "PROBE", u64("stamp"), profile },
    { "ANSWER", bytes("asker", 12), u64("stamp"), flag("second_link"), u16("probe_size"), profile },
    { "EXTEND", ballot, u64("stamp"), u64("remaining_ns"), nodes("members"), each_node(u64("echo")), charter_tag },
    { "EXTENDED", ballot, u64("master_stamp"), u64("stamp"), charter_tag },
    { "BARRED", u8("quarantine_cause"), u64("remaining_ns"), charter_tag },
})

-- The data plane

local flow = all(u32("from_port"), u32("to_port"))
local member = all(leaf("group", "stringz", 64), u8("node"), u32("joined"), u32("port"), u32("ticket"))
local change = one_of("change", {
    { "JOIN", member },
    { "LEAVE", u8("node"), u32("ticket"), u32("reason") },
    { "EVICT", nodes("nodes") },
})
local notice = one_of("notice", {
    { "REQUEST", change },
    { "PROPOSE", u32("lineage"), u64("index"), u32("made_in"), sized(many(change)) },
    { "KEPT", u64("index") },
    { "COMMIT", u64("index") },
    { "FETCH" },
    { "ROW", u64("stamp"), member },
    { "FETCHED", u32("lineage"), u64("index"), u64("stamp") },
})
local record = one_of("record", {
    { "OPEN", flow },
    { "MESSAGES", flow, sized(many(sized(rest("message")))) },
    { "FRAGMENT", flow, u32("total"), sized(rest("fragment")) },
    { "WANT", flow, u32("credit") },
    { "RETURN", flow, u32("credit") },
    { "CLOSE", flow },
    { "GRANT", flow, u32("credit") },
    { "RESET", flow, u32("reason") },
    { "GROUP", u32("view"), notice },
})
local ack, flags, kept = all(u32("view"), u32("since"), u32("ack"), u32("latest")), u8("flags"), bytes("kept", 16)
local payload = all(u32("sequence"), u32("transmission"), many(record))

local function segment(cursor, tree)
    ack(cursor, tree)
    if flags(cursor, tree):uint() % (2 * HAS_KEPT) ~= 0 then kept(cursor, tree) end
    if cursor.offset < cursor.limit then payload(cursor, tree) else table.insert(cursor.summary, "ACK") end
end

-- What stands around both

local version, length, cluster, key = u8("version"), u16("length"), hex32("cluster"), hex32("key")
local sender, incarnation, recipient = u8("sender"), u32("incarnation"), u8("recipient", { [0] = "all" })
local nonce, ciphertext, tag = all(bytes("session", 12), u64("counter")), rest("ciphertext"), bytes("tag", TAG_BYTES)

local function envelope(cursor, tree, body)
    if not WIRE_VERSIONS[version(cursor, tree):uint()] then error("it has an unknown version", 0) end
    local whole = length(cursor, tree):uint()
    if whole < HEADER_BYTES + TAG_BYTES or whole > cursor.limit then error("its length is wrong", 0) end
    cluster(cursor, tree)
    local is_encrypted, from = key(cursor, tree):uint() ~= 0, sender(cursor, tree):uint()
    incarnation(cursor, tree)
    local to = recipient(cursor, tree):uint()
    nonce(cursor, tree)
    table.insert(cursor.summary, from .. " > " .. (to == 0 and "all" or to))
    if is_encrypted then table.insert(cursor.summary, "encrypted") end
    cursor.limit = whole - TAG_BYTES;
    (is_encrypted and ciphertext or body)(cursor, tree)
    if cursor.offset < cursor.limit then error("bytes follow its body", 0) end
    cursor.limit = whole
    tag(cursor, tree)
end

local function dissector(body)
    return function(frame, packet, root)
        local cursor = { frame = frame, offset = 0, limit = frame:reported_len(), summary = {} }
        local tree = root:add(control_plane, frame())
        local is_sound, flaw = pcall(envelope, cursor, tree, body)
        if flaw == NOT_CAPTURED then
            table.insert(cursor.summary, "(captured in part)")
        elseif not is_sound then
            tree:add_proto_expert_info(malformed, "Malformed: " .. tostring(flaw))
        end
        packet.cols.protocol, packet.cols.info = "HIDRA", table.concat(cursor.summary, " ")
    end
end

control_plane.fields, control_plane.experts = fields, { malformed }
control_plane.dissector, data_plane.dissector = dissector(control), dissector(segment)
for ethertype, plane in pairs({ [0x88B5] = control_plane, [0x88B6] = data_plane }) do
    DissectorTable.get("ethertype"):add(ethertype, plane)
    DissectorTable.get("udp.port"):add_for_decode_as(plane)
end
