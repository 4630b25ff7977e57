package formattest

import (
	"reflect"
	"slices"
	"testing"
)

type part struct {
	Kept    int `json:"kept"`
	Renamed int `json:"renamed"`
}

type whole struct {
	Parts    []part `json:"parts"`
	Untagged int
	Skipped  int `json:"-"`
}

func TestAFieldWithoutATagOrASampleIsFound(t *testing.T) {
	sample := map[string]any{"Untagged": 1, "parts": []any{map[string]any{"kept": 1, "old": 2}}}
	got := unpinned(reflect.TypeFor[whole](), []any{sample})
	want := []string{`no sample holds formattest.part.Renamed as "renamed"`, "formattest.whole.Untagged has no JSON tag"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
