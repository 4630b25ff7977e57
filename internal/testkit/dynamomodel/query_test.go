package dynamomodel

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
)

func queryInput(condition string) *dynamodb.QueryInput {
	in := &dynamodb.QueryInput{TableName: tableName, KeyConditionExpression: &condition}
	_, in.ExpressionAttributeValues = define(condition)
	return in
}

// pages returns the sort keys that a query finds, with a bar between pages.
func (r rig) pages(in *dynamodb.QueryInput) string {
	r.Helper()
	var pages []string
	for pager := dynamodb.NewQueryPaginator(r.Client, in); pager.HasMorePages(); {
		out, err := pager.NextPage(r.Context())
		r.must(err)
		var keys []string
		for _, item := range out.Items {
			keys = append(keys, item["sk"].(*text).Value)
		}
		pages = append(pages, strings.Join(keys, " "))
	}
	return strings.Join(pages, "|")
}

func TestQuery(t *testing.T) {
	simulate(t, Config{}, func(r rig) {
		for _, k := range []key{{"a", "b"}, {"a", "abc"}, {"a", "a"}, {"a", "ab"}, {"ab", "a"}, {"N", "a"}} {
			r.put(k, `{}`)
		}
		time.Sleep(time.Second)
		for test, want := range map[string][2]string{ // forward; backward, two a page
			"":                           {"a ab abc b", "b abc|ab a|"},
			" AND sk = :ab":              {"ab", "ab"},
			" AND sk < :ab":              {"a", "a"},
			" AND sk <= :ab":             {"a ab", "ab a|"},
			" AND sk > :ab":              {"abc b", "b abc|"},
			" AND sk >= :ab":             {"ab abc b", "b abc|ab"},
			" AND sk BETWEEN :a AND :ab": {"a ab", "ab a|"},
			" AND begins_with(sk, :ab)":  {"ab abc", "abc ab|"},
		} {
			in := queryInput("pk = :a" + test)
			forward := r.pages(in)
			in.ScanIndexForward = new(false)
			in.Limit = new(int32(2))
			if got := [2]string{forward, r.pages(in)}; got != want {
				r.Errorf("%s: got %q, want %q", test, got, want)
			}
		}
		for condition, reason := range map[string]string{
			"sk = :a": "lacks pk", "pk > :a": "not supported", "pk = :a OR sk = :a": "not supported", "pk = :blank": "must be a string",
			"pk = :a AND sk <> :a": "cannot use", "pk = :a AND sk > :a AND sk < :ab": "not supported",
		} {
			_, err := r.Query(r.Context(), queryInput(condition))
			r.wantInvalid(err, reason)
		}
	})
}

func TestPagesEndAtAMegabyte(t *testing.T) {
	simulate(t, Config{}, func(r rig) {
		for i := range 5 {
			r.put(key{"a", fmt.Sprint(i)}, padded(300<<10))
		}
		in := queryInput("pk = :a")
		in.ProjectionExpression = new("sk")
		in.ConsistentRead = new(true)
		got := r.pages(in)
		units := r.table.Usage().Total().ReadUnits
		if got != "0 1 2 3|4" || units != 301+76 {
			r.Errorf("got %q for %v units", got, units)
		}
		out, err := r.Scan(r.Context(), &dynamodb.ScanInput{
			TableName: tableName, Select: types.SelectCount, ConsistentRead: new(true),
			FilterExpression: new("sk > :v"), ExpressionAttributeValues: parseItem(`{":v": "2"}`),
		})
		r.must(err)
		if out.Count != 1 || out.ScannedCount != 4 || out.Items != nil {
			r.Errorf("scan: %+v", out)
		}
	})
}

func TestIndex(t *testing.T) {
	simulate(t, Config{Lag: time.Second}, func(r rig) {
		in := queryInput("ipk = :a")
		in.IndexName = new("due")
		in.Limit = new(int32(2))
		want := func(before, after string) {
			r.Helper()
			early := r.pages(in)
			time.Sleep(time.Second)
			if late := r.pages(in); early != before || late != after {
				r.Errorf("got %q and then %q, want %q and then %q", early, late, before, after)
			}
		}
		for sk, isk := range map[string]string{"w": "2", "x": "1", "y": "2"} {
			r.put(key{"p", sk}, `{"ipk": "a", "isk": "`+isk+`", "n": 1}`)
		}
		r.put(key{"p", "z"}, `{"ipk": "a"}`)
		want("", "x w|y")
		r.put(key{"p", "x"}, `{}`)
		want("x w|y", "w y|")

		out, err := r.Query(r.Context(), in)
		r.must(err)
		r.wantItem("keys only", out.Items[0], keyed(key{"p", "w"}, `{"ipk": "a", "isk": "2"}`))
		in.ConsistentRead = new(true)
		_, err = r.Query(r.Context(), in)
		r.wantInvalid(err, "consistent reads")
	})
}

func TestOnlyConsistentReadsAreFresh(t *testing.T) {
	simulate(t, Config{}, func(r rig) {
		stale := map[bool]int{}
		for i := range 40 {
			k := key{"p", fmt.Sprint(i)}
			consistent := i%2 == 0
			r.put(k, `{}`)
			out, err := r.GetItem(r.Context(), &dynamodb.GetItemInput{TableName: tableName, Key: keyed(k, `{}`), ConsistentRead: &consistent})
			r.must(err)
			if out.Item == nil {
				stale[consistent]++
			}
		}
		if stale[true] != 0 || stale[false] == 0 {
			r.Errorf("stale reads by ConsistentRead: %v", stale)
		}
	})
}
