package jobstore

import (
	"encoding/json"
	"fmt"
	"net/url"
	"strings"

	"github.com/sluice/sluice/internal/kv"
	"github.com/sluice/sluice/internal/text/plainjson"
)

// format is the version of records, lines and overrides; see docs/formats.md.
const format = 1

// soleItem is the sort key of an item that is alone in its partition.
const soleItem = "-"

// version is embedded in every stored value.
type version struct {
	Format int `json:"v"`
}

func (v *version) stored() *version { return v }

type versioned interface{ stored() *version }

func encode(value versioned) []byte {
	value.stored().Format = format
	text, _ := plainjson.Marshal(value) // plain data, whose raw JSON was checked on the way in
	return text
}

// decode leaves value as it is if the item is missing.
func decode(item kv.Item, value versioned) error {
	if item.Rev == 0 {
		return nil
	}
	if err := json.Unmarshal(item.Value, value); err != nil {
		return fmt.Errorf("reading %s: %w", item.Partition, err)
	}
	stored := value.stored().Format
	if stored > format {
		return fmt.Errorf("%s has format %d, and this release reads up to %d: upgrade", item.Partition, stored, format)
	}
	return nil
}

// partition makes a partition key from a kind of item and any text.
func partition(kind string, fields ...string) string {
	for i, field := range fields {
		fields[i] = url.PathEscape(field)
	}
	return kind + "#" + strings.Join(fields, "/")
}

// parsePartition undoes [partition], if the key is of that kind and has n fields.
func parsePartition(kind, key string, n int) (fields []string, ok bool) {
	rest, ok := strings.CutPrefix(key, kind+"#")
	fields = strings.Split(rest, "/")
	if !ok || len(fields) != n {
		return nil, false
	}
	for i, field := range fields {
		fields[i], _ = url.PathUnescape(field) // partition escaped it
	}
	return fields, true
}
