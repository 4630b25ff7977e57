package dynamokv

import (
	"fmt"
	"hash/fnv"
	"strconv"
	"unicode/utf8"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/kv"
	"github.com/sluice/sluice/internal/table"
)

const (
	format    = 1
	attrRev   = "r"
	attrValue = "v"

	// wakeShards spreads the index's writes. Stored items depend on it: it may
	// grow, never shrink.
	wakeShards = 4
)

func keyOf(k kv.Key) table.Item { return table.Key(k.Partition, k.Sort) }

// wakeText pads an instant with zeros, so that the texts sort as the instants do.
func wakeText(at gate.Instant) string { return fmt.Sprintf("%019d", at) }

func encode(item kv.Item) table.Item {
	raw := keyOf(item.Key)
	raw[table.Format] = table.N(format)
	raw[attrRev] = table.N(item.Rev)
	if utf8.Valid(item.Value) {
		raw[attrValue] = table.S(string(item.Value)) // legible in the console
	} else {
		raw[attrValue] = table.B(item.Value)
	}
	if item.Expires != 0 {
		raw[table.TTL] = table.N(item.Expires.Time().Unix() + 1)
	}
	if item.Wake != 0 {
		hash := fnv.New32a()
		hash.Write([]byte(item.Partition + item.Sort))
		shard := int(hash.Sum32() % wakeShards)
		raw[table.WakeShard] = table.S(strconv.Itoa(shard))
		raw[table.WakeAt] = table.S(wakeText(item.Wake))
	}
	return raw
}

func decode(raw table.Item) (kv.Item, error) {
	item := kv.Item{
		Key:   kv.Key{Partition: table.Text(raw[table.PartitionKey]), Sort: table.Text(raw[table.SortKey])},
		Rev:   table.Int(raw[attrRev]),
		Value: table.Bytes(raw[attrValue]),
	}
	text := table.Text(raw[attrValue])
	if text != "" {
		item.Value = []byte(text)
	}
	ttl := table.Int(raw[table.TTL])
	if ttl != 0 {
		item.Expires = gate.Instant((ttl - 1) * 1e6)
	}
	wake, _ := strconv.ParseInt(table.Text(raw[table.WakeAt]), 10, 64) // zero if there is none
	item.Wake = gate.Instant(wake)
	return item, table.CheckFormat(raw, format)
}
