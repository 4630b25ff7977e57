package main

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const root = "../../.."

func TestTheCommandEmbedsWhatTheFunctionsNeedAndNoMore(t *testing.T) {
	want, err := generate(root)
	if err != nil {
		t.Fatal(err)
	}
	got, err := os.ReadFile(filepath.Join(root, output))
	if err != nil {
		t.Fatal(err)
	}
	if !bytes.Equal(got, want) {
		t.Errorf("%s is out of date: run make generate", output)
	}
	notShipped := []string{"_test.go", "testdata/", "internal/testkit/", "internal/tools/"}
	onlyForTheCommand := []string{"internal/cli/", "internal/embedded/", "internal/metrics/prom/", "internal/admin/statuspage/"}
	for _, unwanted := range slices.Concat(notShipped, onlyForTheCommand) {
		if strings.Contains(string(got), unwanted) {
			t.Errorf("%s embeds %s", output, unwanted)
		}
	}
}
