// Package spell suggests what a mistyped name was meant to be.
package spell

import "strings"

// maxWord bounds the work done for one suggestion; no real name is longer.
const maxWord = 64

// Nearest returns the known word that is closest to word, ignoring letter
// case and separators. Ties go to the earlier one. It returns "" only if known
// is empty.
func Nearest(word string, known []string) string {
	word = plain(word[:min(len(word), maxWord)])
	nearest, least := "", 0
	for i, candidate := range known {
		if score := unlikeness(word, plain(candidate)); i == 0 || score < least {
			nearest, least = candidate, score
		}
	}
	return nearest
}

var separators = strings.NewReplacer("_", "", "-", "", " ", "")

func plain(word string) string { return separators.Replace(strings.ToLower(word)) }

// unlikeness counts two for each edit. A word that holds the other, as
// "retry_policy" holds "retry", ranks between one typo and two.
func unlikeness(a, b string) int {
	score := 2 * edits([]rune(a), []rune(b))
	if min(len(a), len(b)) >= 3 && (strings.Contains(a, b) || strings.Contains(b, a)) {
		return min(score, 3)
	}
	return score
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
