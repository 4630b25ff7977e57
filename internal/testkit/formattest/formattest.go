// Package formattest pins the JSON that Sluice stores, so that a test fails when
// a change would keep one release from reading what another wrote.
package formattest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
)

// Sample returns a file of the calling package's testdata, without its last line break.
func Sample(t testing.TB, name string) []byte {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	return bytes.TrimSpace(text)
}

// Written checks that got is the sample, byte for byte.
func Written(t testing.TB, name string, got []byte) {
	t.Helper()
	if !bytes.Equal(got, Sample(t, name)) {
		t.Errorf("%s is now written as\n%s", name, got)
	}
}

// Pinned checks that every stored field of T has a JSON tag, and that one of the
// samples holds it. Renaming a Go field then changes nothing that is stored, and
// a new field needs a new sample.
func Pinned[T any](t testing.TB, samples ...string) {
	t.Helper()
	var values []any
	for _, name := range samples {
		var value any
		if err := json.Unmarshal(Sample(t, name), &value); err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		values = append(values, value)
	}
	for _, problem := range unpinned(reflect.TypeFor[T](), values) {
		t.Error(problem)
	}
}

// unpinned describes the fields of typ that lack a tag, or that none of the
// decoded values holds.
func unpinned(typ reflect.Type, values []any) []string {
	if typ.Implements(reflect.TypeFor[json.Marshaler]()) {
		return nil // it has a stored form of its own
	}
	switch typ.Kind() {
	case reflect.Pointer:
		return unpinned(typ.Elem(), values)
	case reflect.Slice, reflect.Array, reflect.Map:
		return unpinned(typ.Elem(), elements(values))
	case reflect.Struct:
		var problems []string
		for field := range typ.Fields() {
			problems = append(problems, unpinnedField(typ, field, values)...)
		}
		return problems
	}
	return nil
}

func unpinnedField(owner reflect.Type, field reflect.StructField, objects []any) []string {
	name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
	switch {
	case name == "-":
		return nil
	case name == "" && field.Anonymous:
		return unpinned(field.Type, objects)
	case !field.IsExported():
		return nil
	case name == "":
		return []string{fmt.Sprintf("%s.%s has no JSON tag", owner, field.Name)}
	}
	values := members(objects, name)
	if len(values) == 0 {
		return []string{fmt.Sprintf("no sample holds %s.%s as %q", owner, field.Name, name)}
	}
	return unpinned(field.Type, values)
}

// members returns what each of the objects holds under name.
func members(objects []any, name string) []any {
	var values []any
	for _, object := range objects {
		fields, _ := object.(map[string]any)
		if value, ok := fields[name]; ok {
			values = append(values, value)
		}
	}
	return values
}

// elements returns all that the given arrays and objects hold.
func elements(collections []any) []any {
	var values []any
	for _, collection := range collections {
		array, _ := collection.([]any)
		values = append(values, array...)
		object, _ := collection.(map[string]any)
		for _, value := range object {
			values = append(values, value)
		}
	}
	return values
}
