package rules

// A keyTree is the ways in which a domain's descriptors nest their keys, whatever
// their values. A descriptor whose keys are no path in it can never match.
type keyTree map[string]keyTree

// add merges in the keys of l, and of the lists below it.
func (t keyTree) add(l *nodeList) {
	for entry, n := range l.exact {
		if t[entry.Key] == nil {
			t[entry.Key] = keyTree{}
		}
		t[entry.Key].add(n.below)
	}
}

// uses reports whether key is anywhere in the tree.
func (t keyTree) uses(key string) bool {
	for name, below := range t {
		if name == key || below.uses(key) {
			return true
		}
	}
	return false
}

// knows reports whether d's keys are a path from the top of the tree.
func (t keyTree) knows(d Descriptor) bool {
	for _, e := range d {
		t = t[e.Key]
	}
	return t != nil
}

// split finds the descriptors in a list that has no separators. If the list were read
// as one descriptor, it might match nothing, and so escape every limit. Instead each
// descriptor is the longest run of entries that has a rule or an exemption, or else
// one entry. A key that the rules nest under that run, and that could not begin a
// descriptor, stays with the run whatever its value.
func (t keyTree) split(top *nodeList, entries Descriptor) []Descriptor {
	var descriptors []Descriptor
	for len(entries) > 0 {
		length := max(1, top.longestMatch(entries))
		for length < len(entries) && t[entries[length].Key] == nil && t.knows(entries[:length+1]) {
			length++
		}
		descriptors = append(descriptors, entries[:length])
		entries = entries[length:]
	}
	return descriptors
}

// longestMatch returns the length of the longest start of entries that has a rule or an
// exemption, or zero. A nil list matches nothing.
func (l *nodeList) longestMatch(entries Descriptor) int {
	longest := 0
	for i := 0; l != nil && i < len(entries); i++ {
		n := l.find(entries[i])
		if n == nil {
			break
		}
		if n.rule != nil || len(n.below.exact) == 0 {
			longest = i + 1
		}
		l = n.below
	}
	return longest
}
