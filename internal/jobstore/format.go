package jobstore

import (
	"encoding/json"
	"fmt"
	"net/url"
	"strings"

	"github.com/sluice/sluice/internal/kv"
	"github.com/sluice/sluice/internal/text/plainjson"
)

// soleItem is the sort key of an item that is alone in its partition.
const soleItem = "-"

// version is embedded in every stored value.
type version struct {
	Format int `json:"v"`
}

func (v *version) stored() *version { return v }

// A versioned value has format versions of its own; see docs/formats.md.
type versioned interface {
	stored() *version
	// formats returns the lowest version that holds this value, which it is written
	// in, and the newest that this release reads. An older worker leaves a later
	// version alone, so only the values that need one may get it.
	formats() (lowest, newest int)
}

func (*Record) formats() (lowest, newest int)    { return 1, 1 }
func (*Line) formats() (lowest, newest int)      { return 1, 1 }
func (*Overrides) formats() (lowest, newest int) { return 1, 1 }
func (*Envelope) formats() (lowest, newest int)  { return 1, 1 }

func encode(value versioned) []byte {
	value.stored().Format, _ = value.formats()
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
	_, newest := value.formats()
	if stored > newest {
		return fmt.Errorf("%s has format %d, and this release reads up to %d: upgrade", item.Partition, stored, newest)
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
