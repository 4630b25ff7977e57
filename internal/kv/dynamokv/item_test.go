package dynamokv

import (
	"encoding/json"
	"reflect"
	"testing"

	"github.com/sluice/sluice/internal/kv"
	"github.com/sluice/sluice/internal/testkit/formattest"
)

func TestAnItemKeepsItsFormat(t *testing.T) {
	want := kv.Item{Key: kv.Key{Partition: "job#a/b/c", Sort: "-"}, Rev: 7, Value: []byte("text"), Wake: 5, Expires: 9_000_000}
	attributes := encode(want)
	text, _ := json.Marshal(attributes)
	formattest.Written(t, "item-1.json", text)

	got, err := decode(attributes)
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("read as %+v, %v", got, err)
	}
}
