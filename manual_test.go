package sluice_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/cli"
	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/inbound/rules"
)

// manual returns each page's text by its path.
func manual(t *testing.T) map[string]string {
	pages := map[string]string{}
	for _, pattern := range []string{"README.md", "docs/*.md", "examples/*/README.md"} {
		paths, _ := filepath.Glob(pattern)
		for _, path := range paths {
			text, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			pages[path] = string(text)
		}
	}
	return pages
}

var fence = regexp.MustCompile("(?s)```(\\w*)\n(.*?)```")

func TestSamplesLoad(t *testing.T) {
	loaded := 0
	for path, text := range manual(t) {
		for _, block := range fence.FindAllStringSubmatch(text, -1) {
			var err error
			switch sample := block[2]; {
			case block[1] != "yaml":
				continue
			case regexp.MustCompile(`(?m)^apis:`).MatchString(sample):
				_, err = config.Parse(path, []byte(sample))
			case regexp.MustCompile(`(?m)^(routes|targets):`).MatchString(sample):
				_, err = config.Parse(path, []byte(sample+"apis: {books: {url: 'https://api.example.com', limits: [1/s]}}"))
			case regexp.MustCompile(`(?m)^domain:`).MatchString(sample):
				_, err = rules.Parse(path, []byte(sample))
			default:
				continue // part of a CloudFormation template
			}
			loaded++
			if err != nil {
				t.Error(err)
			}
		}
	}
	if loaded == 0 {
		t.Error("no sample was found")
	}
}

func TestLinksLeadSomewhere(t *testing.T) {
	pages := manual(t)
	link := regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`)
	heading := regexp.MustCompile(`(?m)^#+ (.+)$`)
	unsafe := regexp.MustCompile(`[^a-z0-9 _-]`)
	for path, text := range pages {
		for _, m := range link.FindAllStringSubmatch(fence.ReplaceAllString(text, ""), -1) {
			target := path
			if m[1] != "" {
				target = filepath.Join(filepath.Dir(path), m[1])
			}
			_, err := os.Stat(target)
			found := err == nil && m[2] == ""
			for _, h := range heading.FindAllStringSubmatch(pages[target], -1) {
				found = found || strings.ReplaceAll(unsafe.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-") == m[2]
			}
			if !found {
				t.Errorf("%s: %s leads nowhere", path, m[0])
			}
		}
		if filepath.Dir(path) == "docs" && !strings.Contains(pages["README.md"], "("+filepath.ToSlash(path)+")") {
			t.Errorf("the README does not list %s", path)
		}
	}
}

func TestCommandsInTheManualHaveTheirFlags(t *testing.T) {
	command := regexp.MustCompile("(?m)(?:^|[`|&] ?)sluice ([a-z]+(?: (?:up|poll|list|show|redrive|purge|set|clear))?)([^`|&#\n]*)")
	flag := regexp.MustCompile(`--[a-z-]+`)
	for path, text := range manual(t) {
		for _, m := range command.FindAllStringSubmatch(text, -1) {
			var help strings.Builder
			if code := cli.Main(t.Context(), append(strings.Fields(m[1]), "--help"), nil, &help, &help); code != 0 {
				t.Errorf("%s: sluice %s: %s", path, m[1], help.String())
			}
			for _, name := range flag.FindAllString(m[2], -1) {
				if !strings.Contains(help.String(), name+" ") {
					t.Errorf("%s: sluice %s has no flag %s", path, m[1], name)
				}
			}
		}
	}
}

func TestTheFilesThatContributorsAreSentToExist(t *testing.T) {
	file := regexp.MustCompile("`([a-z/]+/[a-z_]+\\.go)`")
	named := file.FindAllStringSubmatch(manual(t)["docs/contributing.md"], -1)
	for _, match := range named {
		if _, err := os.Stat(filepath.Join("internal", match[1])); err != nil {
			t.Error(err)
		}
	}
	if len(named) == 0 {
		t.Error("no file is named")
	}
}
