package dynamomodel

import (
	"maps"
	"strings"
	"testing"
)

const sample = `{"n": 2, "s": "ab", "m": {"k": 1, "d": {}}, "l": [0, 1, 2], "big": 9007199254740993}`

func TestConditions(t *testing.T) {
	simulate(t, Config{}, func(r rig) {
		r.put(theKey, sample)
		for condition, want := range map[string]bool{
			"n < :10": true, "n <= :2": true, "n < :2": false, "n >= :2": true, "n > :2": false, "n = :a": false,
			"n <> :a": true, "gone <> :1": true, "gone < :1": false, "gone = lost": false, "s > :1": false,
			"n BETWEEN :1 AND :2": true, "n between :0 and :1": false, "n IN (:1, :2)": true, "m.d = :map": true,
			"size(m) = :2": true, "size(gone) < :1": false, "size(gone) < :1 OR n = :2": true, "size(s) = n": true,
			"attribute_exists(m.#k)": true, "attribute_exists(gone.k)": false, "attribute_not_exists(l[3])": true,
			"begins_with(s, :a)": true, "contains(l, :2)": true, "contains(l, :a)": false, "attribute_type(n, :N)": true,
			"n = :2 OR n = :1 AND n = :0": true, "(n = :2 OR n = :1) AND n = :0": false,
			"NOT n = :1 AND n = :0": false, "((n = :2) AND (NOT (n = :1)))": true,
		} {
			err := r.update("REMOVE gone", condition)
			if want && err != nil || !want && code(err) != "ConditionalCheckFailedException" {
				r.Errorf("%s: %v, want %v", condition, err, want)
			}
		}
	})
}

func TestUpdates(t *testing.T) {
	simulate(t, Config{}, func(r rig) {
		for update, changed := range map[string]string{
			"SET n = n + :1, m.#x = if_not_exists(m.#x, n)": `{"n": 3, "m": {"k": 1, "d": {}, "x": 2}}`,
			"SET n = s, s = n":                  `{"n": "ab", "s": 2}`,
			"SET big = big + :2":                `{"big": 9007199254740995}`,
			"SET n = :tenth - n":                `{"n": -1.9}`,
			"SET x = if_not_exists(x, :1) + :1": `{"x": 2}`,
			"ADD n :1, x :2 REMOVE m.k, m.gone": `{"n": 3, "x": 2, "m": {"d": {}}}`,
			"SET m.d.k = :1, x = m":             `{"m": {"k": 1, "d": {"k": 1}}, "x": {"k": 1, "d": {}}}`,
			"REMOVE l[0], l[1] SET l[2] = :10":  `{"l": [10]}`,
			"SET l = list_append(l, :list)":     `{"l": [0, 1, 2, 9]}`,
		} {
			r.put(theKey, sample)
			before := r.table.Item(theKey.pk, theKey.sk)
			r.must(r.update(update, ""))
			want := keyed(theKey, sample)
			r.wantItem(update+": an earlier answer", before, want)
			maps.Copy(want, parseItem(changed))
			got := r.table.Item(theKey.pk, theKey.sk)
			if show(got) != show(want) { // as text, so that a rounded number shows
				r.Errorf("%s:\n got %s\nwant %s", update, show(got), show(want))
			}
		}
	})
}

func TestSets(t *testing.T) {
	simulate(t, Config{}, func(r rig) {
		for _, step := range []struct{ verb, given, want string }{
			{"ADD", "b a", "a b"}, {"ADD", "c b", "a b c"}, {"DELETE", "b z", "a c"}, {"DELETE", "a c", ""},
		} {
			in := updateInput(theKey, step.verb+" tags :set", "")
			in.ExpressionAttributeValues = Item{":set": &textSet{Value: strings.Fields(step.given)}}
			out, err := r.UpdateItem(r.Context(), in)
			r.must(err)
			if got := strings.Join(members(out.Attributes["tags"]), " "); got != step.want {
				r.Errorf("%+v: got %q", step, got)
			}
		}
	})
}

func TestInvalidExpressions(t *testing.T) {
	simulate(t, Config{}, func(r rig) {
		r.put(theKey, sample)
		for _, tc := range []struct{ update, condition, reason string }{
			{"SET m = :map, m.k = :1", "", "overlap"},
			{"SET m.#k = :1 REMOVE m.k", "", "overlap"},
			{"SET l[0] = :1, l.k = :1", "", "overlap"},
			{"SET gone.k = :1", "", "invalid for update"},
			{"REMOVE gone.k", "", "invalid for update"},
			{"SET n.k = :1", "", "invalid for update"},
			{"SET n = gone + :1", "", "does not exist"},
			{"SET n = s + :1", "", "incorrect data type"},
			{"ADD s :1", "", "incorrect data type"},
			{"ADD n :a", "", "incorrect operand type"},
			{"SET n = n + :1 + :1", "", "syntax error"},
			{"SET n = :huge + :1", "", "38 significant digits"},
			{"SET n = :undefined", "", "undefined"},
			{"SET n = :1 SET s = :a", "", "twice"},
			{"SET n = size(s)", "", "not allowed"},
			{"SET ttl = :1", "", "reserved"},
			{"SET m.State = :1", "", "reserved"},
			{"SET sk = :a", "", "part of the key"},
			{"SET ipk = :blank", "", "ipk must be a string"},
			{"SET isk = :1", "", "isk must be a string"},
			{"", "", "syntax error"},
			{"REMOVE x" + strings.Repeat(" ", 4089), "", "over 4096"},
			{"REMOVE x", "((n = :1))", "redundant parentheses"},
			{"REMOVE x", "n + :1 < :2", "syntax error"},
			{"REMOVE x", "n = #n", "distinct"},
			{"REMOVE x", "n BETWEEN :2 AND :1", "reversed"},
			{"REMOVE x", "attribute_exists(:1)", "document path"},
			{"REMOVE x", "begins_with(s)", "2 arguments"},
			{"REMOVE x", "n = :1 AND", "syntax error"},
		} {
			r.wantInvalid(r.update(tc.update, tc.condition), tc.reason)
		}
		for _, tc := range []struct {
			names  map[string]string
			values Item
			reason string
		}{
			{map[string]string{"#a": "a", "#b": "b"}, nil, "unused in expressions: #b"},
			{map[string]string{"#a": "a"}, parseItem(`{":v": 1}`), "unused in expressions: :v"},
			{map[string]string{"#a": "a"}, Item{}, "must not be empty"},
			{nil, nil, "#a is undefined"},
		} {
			in := updateInput(theKey, "REMOVE #a", "")
			in.ExpressionAttributeNames = tc.names
			in.ExpressionAttributeValues = tc.values
			_, err := r.UpdateItem(r.Context(), in)
			r.wantInvalid(err, tc.reason)
		}
		r.wantItem("after refusals", r.table.Item(theKey.pk, theKey.sk), keyed(theKey, sample))
	})
}

func FuzzParse(f *testing.F) {
	f.Add("SET a[1].#b = if_not_exists(c, :d) - e REMOVE f")
	f.Add("NOT (size(a) BETWEEN :b AND c OR d IN (:e))")
	f.Fuzz(func(t *testing.T, source string) {
		for _, g := range []grammar{conditionGrammar, updateGrammar, projectionGrammar} {
			if _, err := parse(g, source); err != nil && !isInvalid(err) {
				t.Errorf("%q: %v is not a ValidationException", source, err)
			}
		}
	})
}
