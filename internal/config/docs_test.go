package config

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

func TestTheManualKeepsUp(t *testing.T) {
	sample := regexp.MustCompile("(?s)```yaml\n(apis:.*?)```")
	for page, names := range map[string][]string{"configuration.md": apiFields, "providers.md": Presets()} {
		data, err := os.ReadFile("../../docs/" + page)
		if err != nil {
			t.Fatal(err)
		}
		for _, m := range sample.FindAllStringSubmatch(string(data), -1) {
			mustParse(t, m[1])
		}
		for _, name := range names {
			if !strings.Contains(string(data), "| `"+name+"`") {
				t.Errorf("%s has no row for %s", page, name)
			}
		}
	}
}
