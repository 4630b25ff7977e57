// Package spell suggests what a mistyped name was meant to be.
package spell

import (
	"fmt"
	"strings"
)

const (
	// maxWord bounds the work done for one suggestion; no real name is longer.
	maxWord = 64
	// maxEdits is the most slips in a name, however long it is.
	maxEdits = 3
	// minLastWord lets base_url suggest url, but not custom_id suggest id.
	minLastWord = 3
	// maxListed is how many known names fit in a message.
	maxListed = 25
)

// Hint ends the refusal of an unknown word. It suggests the nearest known word
// or, if none is near, lists them.
func Hint(word string, known []string) string {
	nearest := Nearest(word, known)
	if nearest != "" {
		return fmt.Sprintf("did you mean %q?", nearest)
	}
	if len(known) == 0 {
		return "there are none"
	}
	var names []string
	for _, name := range known[:min(len(known), maxListed)] {
		names = append(names, fmt.Sprintf("%.*s", maxWord, name))
	}
	hint := "choose from " + strings.Join(names, ", ")
	more := len(known) - maxListed
	if more > 0 {
		hint += fmt.Sprintf(" and %d more", more)
	}
	return hint
}

// Nearest returns the known word that word is most likely a slip for, ignoring
// letter case and separators. Ties go to the earlier one. It returns "" if none
// is near, since a far-fetched suggestion leads the user astray.
func Nearest(word string, known []string) string {
	typed := plain(word)
	lastWord := word[strings.LastIndexAny(word, "_- ")+1:]
	var nearest string
	var least int
	for _, candidate := range known {
		score, near := unlikeness(typed, plain(candidate))
		if !near && len(lastWord) >= minLastWord && strings.EqualFold(lastWord, candidate) {
			near = true
		}
		if near && (nearest == "" || score < least) {
			nearest = candidate
			least = score
		}
	}
	return nearest
}

var separators = strings.NewReplacer("_", "", "-", "", " ", "")

func plain(word string) []rune {
	return []rune(separators.Replace(strings.ToLower(word[:min(len(word), maxWord)])))
}

// unlikeness counts two for each edit. Words are near if at most a third of the
// letters differ, or if they share a stem, which ranks between one typo and two.
func unlikeness(a, b []rune) (score int, near bool) {
	slips := edits(a, b)
	if shareStem(a, b) {
		return min(2*slips, 3), true
	}
	return 2 * slips, slips <= maxEdits && 3*slips <= max(len(a), len(b))
}

// shareStem reports whether the longer word starts with most of the shorter, as
// "retries" does with "retry", or ends in it, as "max_timeout" does.
func shareStem(a, b []rune) bool {
	if len(a) > len(b) {
		return shareStem(b, a)
	}
	common := 0
	for common < len(a) && a[common] == b[common] {
		common++
	}
	if common >= 3 && 4*common >= 3*len(a) {
		return true
	}
	return len(a) >= 4 && strings.HasSuffix(string(b), string(a))
}

// edits counts the insertions, deletions, substitutions and swaps of
// neighbours that turn a into b.
func edits(a, b []rune) int {
	d := make([][]int, len(a)+1)
	for i := range d {
		d[i] = make([]int, len(b)+1)
		for j := range d[i] {
			switch {
			case i == 0 || j == 0:
				d[i][j] = i + j
			case a[i-1] == b[j-1]:
				d[i][j] = d[i-1][j-1]
			case i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1]:
				d[i][j] = 1 + min(d[i-1][j], d[i][j-1], d[i-2][j-2])
			default:
				d[i][j] = 1 + min(d[i-1][j], d[i][j-1], d[i-1][j-1])
			}
		}
	}
	return d[len(a)][len(b)]
}

// OneTypo reports whether a single slip of the keyboard turns a into b.
func OneTypo(a, b string) bool {
	return max(len(a), len(b)) <= maxWord && edits([]rune(a), []rune(b)) == 1
}
