package rules

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/sluice/sluice/internal/config/yamldoc"
)

// A file is a rule file as it was read.
type file struct{ name, text string }

// Load reads a rule file, or the .yaml and .yml files of a directory. Its error
// has a line for each mistake, which names the file and the line.
func Load(path string) (*RuleSet, error) {
	files, err := readFiles(path)
	if err != nil {
		return nil, err
	}
	return parse(path, files)
}

// Parse is [Load] for one file that is already read; name is for messages.
func Parse(name string, data []byte) (*RuleSet, error) {
	return parse("", []file{{name, string(data)}})
}

func readFiles(path string) ([]file, error) {
	names, err := listFiles(path)
	if err != nil {
		return nil, err
	}
	files := make([]file, len(names))
	for i, name := range names {
		files[i], err = readFile(name)
		if err != nil {
			return nil, err
		}
	}
	return files, nil
}

// listFiles returns path itself, or the rule files in it if it is a directory. It leaves
// out hidden names, which are editors' copies or the inner workings of a Kubernetes volume.
func listFiles(path string) (names []string, err error) {
	info, err := os.Stat(path)
	if err != nil || !info.IsDir() {
		return []string{path}, err
	}
	entries, err := os.ReadDir(path)
	for _, entry := range entries {
		name := entry.Name()
		ext := strings.ToLower(filepath.Ext(name))
		isYAML := ext == ".yaml" || ext == ".yml"
		if isYAML && !strings.HasPrefix(name, ".") && !entry.IsDir() {
			names = append(names, filepath.Join(path, name))
		}
	}
	if err == nil && len(names) == 0 {
		err = fmt.Errorf("%s: the directory has no .yaml or .yml file", path)
	}
	return names, err
}

func readFile(name string) (file, error) {
	f, err := os.Open(name)
	if err != nil {
		return file{}, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, yamldoc.MaxSize+1)) // enough for Parse to refuse it
	return file{name, string(data)}, err
}

func parse(path string, files []file) (*RuleSet, error) {
	set := &RuleSet{domains: map[string]*nodeList{}, keys: map[string]keyTree{}, path: path, files: files}
	definedIn := map[string]string{}
	var mistakes []error
	for _, f := range files {
		doc, err := yamldoc.Parse(f.name, []byte(f.text))
		if err != nil {
			mistakes = append(mistakes, err)
			continue
		}
		doc.Fields("domain", "descriptors")
		domain := requiredText(doc, "domain")
		other, ok := definedIn[domain]
		if ok && domain != "" {
			doc.Get("domain").Errorf("the domain %q is already defined in %s", domain, other)
		}
		definedIn[domain] = f.name
		set.domains[domain] = set.parseNodeList(doc.Get("descriptors"), domain)
		set.keys[domain] = keyTree{}
		set.keys[domain].add(set.domains[domain])
		mistakes = append(mistakes, doc.Err())
	}
	if err := errors.Join(mistakes...); err != nil {
		return nil, err
	}
	return set, nil
}

// requiredText reads a field that must be there and not be empty.
func requiredText(n yamldoc.Node, name string) string {
	field := n.Require(name)
	if field.IsSet() && field.Text() == "" {
		field.Errorf("cannot be empty")
	}
	return field.Text()
}

// parseNodeList reads a list of descriptors and all that is below them. It names each
// rule as Envoy's statistics do: domain.key_value.key.
func (s *RuleSet) parseNodeList(list yamldoc.Node, parentName string) *nodeList {
	l := &nodeList{exact: map[Entry]*node{}}
	for _, item := range list.List() {
		item.Fields("key", "value", "descriptors", "rate_limit", "shadow_mode", "quota_mode", "share_threshold",
			"detailed_metric", "value_to_metric", "metadata", "ipv6_prefix")
		n := parseNode(item)
		name := parentName + "." + n.Key
		if n.Value != "" {
			name += "_" + n.Value
		}
		if l.exact[n.Entry] != nil && n.Key != "" {
			item.Get("key").Errorf("an earlier descriptor in this list has the same key and value")
		}
		l.exact[n.Entry] = n
		if strings.Contains(n.Value, "*") {
			l.wildcards = append(l.wildcards, n)
		}
		n.rule = parseRule(item, name)
		if n.rule != nil {
			s.rules = append(s.rules, n.rule)
		}
		n.below = s.parseNodeList(item.Get("descriptors"), name)
	}
	return l
}

func parseNode(item yamldoc.Node) *node {
	n := &node{
		Entry:      Entry{requiredText(item, "key"), item.Get("value").Text()},
		shared:     item.Get("share_threshold").Bool(),
		ipv6Prefix: int(item.Get("ipv6_prefix").Int(1, 128)),
	}
	if n.shared && !strings.Contains(n.Value, "*") {
		item.Get("share_threshold").Errorf("needs a value with a * in it")
	}
	// These two would put clients' values into metric names, without bound. They
	// are checked, and have no effect.
	item.Get("detailed_metric").Bool()
	item.Get("value_to_metric").Bool()
	return n
}
