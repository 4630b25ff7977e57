package httpapi

import (
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/goccy/go-yaml"
	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/job"
)

func TestOpenAPIDescribesTheHandler(t *testing.T) {
	text, err := os.ReadFile("../../docs/openapi.yaml")
	if err == nil {
		text, err = yaml.YAMLToJSON(text)
	}
	if err != nil {
		t.Fatal(err)
	}
	doc := gjson.ParseBytes(text)
	same := func(what string, described, actual []string) {
		slices.Sort(described)
		slices.Sort(actual)
		if !slices.Equal(described, actual) {
			t.Errorf("%s: the file has %q, and the code %q", what, described, actual)
		}
	}

	var described, served []string
	for path, item := range doc.Get("paths").Map() {
		for method := range item.Map() {
			if method != "parameters" {
				described = append(described, strings.ToUpper(method)+" "+path)
			}
		}
	}
	for path, actions := range routes {
		for method := range actions {
			served = append(served, method+" "+path)
		}
	}
	same("routes", described, served)

	for schema, fields := range map[string][]string{"Job": job.Fields(), "Result": jsonNames[job.Result](), "Receipt": jsonNames[receipt]()} {
		same(schema, slices.Collect(maps.Keys(doc.Get("components.schemas."+schema+".properties").Map())), fields)
	}
	for _, ref := range doc.Get("@dig:$ref").Array() {
		if !doc.Get(strings.ReplaceAll(strings.TrimPrefix(ref.Str, "#/"), "/", ".")).Exists() {
			t.Errorf("%s leads nowhere", ref.Str)
		}
	}
}

func jsonNames[T any]() (names []string) {
	for field := range reflect.TypeFor[T]().Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		names = append(names, name)
	}
	return names
}
