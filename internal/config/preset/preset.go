// Package preset holds descriptions of well-known APIs. Each is what a user
// would write under an API's name in sluice.yaml, without the credentials.
package preset

import (
	"embed"
	"strings"
)

//go:embed *.yaml
var files embed.FS

// Names lists the presets in alphabetical order.
func Names() []string {
	entries, _ := files.ReadDir(".") // the root of an embedded tree is always there
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = strings.TrimSuffix(entry.Name(), ".yaml")
	}
	return names
}

// Lookup returns a preset's YAML. It opens with a comment on where its numbers came from.
func Lookup(name string) (yaml []byte, ok bool) {
	yaml, err := files.ReadFile(name + ".yaml")
	return yaml, err == nil
}
