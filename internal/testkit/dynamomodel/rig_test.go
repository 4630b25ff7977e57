package dynamomodel

import (
	"encoding/json"
	"errors"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"github.com/aws/smithy-go"

	"github.com/sluice/sluice/internal/testkit/fault"
)

var tableName = new("sluice")

type rig struct {
	*testing.T
	*Client
	world *fault.World
}

func simulate(t *testing.T, cfg Config, test func(rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := fault.NewWorld(fault.Config{Seed: 1})
		cfg.Name = *tableName
		cfg.Index = Index{"due", "ipk", "isk"}
		test(rig{t, New(w, cfg).Client(w.Start("test")), w})
	})
}

// parseItem reads plain JSON as an item.
func parseItem(source string) Item {
	decoder := json.NewDecoder(strings.NewReader(source))
	decoder.UseNumber()
	var plain any
	if err := decoder.Decode(&plain); err != nil {
		panic(err)
	}
	return fromJSON(plain).(*document).Value
}

func fromJSON(plain any) value {
	switch plain := plain.(type) {
	case string:
		return &text{Value: plain}
	case json.Number:
		return &number{Value: plain.String()}
	case bool:
		return &boolean{Value: plain}
	case []any:
		l := &list{}
		for _, v := range plain {
			l.Value = append(l.Value, fromJSON(v))
		}
		return l
	}
	m := &document{Value: Item{}}
	for name, v := range plain.(map[string]any) {
		m.Value[name] = fromJSON(v)
	}
	return m
}

func sameItem(a, b Item) bool { return equal(&document{Value: a}, &document{Value: b}) }

func show(item Item) string {
	encoded, _ := json.Marshal(item)
	return string(encoded)
}

var (
	theKey       = key{"job#1", "s"}
	placeholders = regexp.MustCompile(`[:#]\w+`)
	literals     = parseItem(`{":0": 0, ":1": 1, ":2": 2, ":10": 10, ":tenth": 0.10, ":a": "a", ":ab": "ab", ":N": "N",
		":blank": "", ":map": {}, ":list": [9], ":huge": 1e38}`)
)

func keyed(k key, source string) Item { return tableSchema.write(k, parseItem(source)) }

// updateInput defines each #name as name, and each :value that is in literals.
func updateInput(k key, update, condition string) *dynamodb.UpdateItemInput {
	in := &dynamodb.UpdateItemInput{TableName: tableName, Key: keyed(k, `{}`), UpdateExpression: &update, ReturnValues: types.ReturnValueAllNew}
	if condition != "" {
		in.ConditionExpression = &condition
	}
	in.ExpressionAttributeNames, in.ExpressionAttributeValues = define(update + " " + condition)
	return in
}

func define(expressions string) (map[string]string, Item) {
	names := map[string]string{}
	values := Item{}
	for _, p := range placeholders.FindAllString(expressions, -1) {
		if p[0] == '#' {
			names[p] = p[1:]
		} else if v := literals[p]; v != nil {
			values[p] = v
		}
	}
	if len(names) == 0 {
		names = nil
	}
	if len(values) == 0 {
		values = nil
	}
	return names, values
}

func (r rig) put(k key, source string) {
	r.Helper()
	_, err := r.PutItem(r.Context(), &dynamodb.PutItemInput{TableName: tableName, Item: keyed(k, source)})
	r.must(err)
}

func (r rig) update(update, condition string) error {
	_, err := r.UpdateItem(r.Context(), updateInput(theKey, update, condition))
	return err
}

func (r rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r rig) wantItem(what string, got, want Item) {
	r.Helper()
	if !sameItem(got, want) {
		r.Errorf("%s:\n got %s\nwant %s", what, show(got), show(want))
	}
}

// wantInvalid also checks that the request is the last one that Invalid lists.
func (r rig) wantInvalid(err error, reason string) {
	r.Helper()
	listed := r.table.Invalid()
	if code(err) != "ValidationException" || !strings.Contains(err.Error(), reason) || !errors.Is(err, listed[len(listed)-1].Err) {
		r.Errorf("got %.200v, want a listed ValidationException about %q", err, reason)
	}
}

func code(err error) string {
	if api, ok := errors.AsType[smithy.APIError](err); ok {
		return api.ErrorCode()
	}
	if err != nil {
		return err.Error()
	}
	return ""
}

func padded(bytes int) string { return `{"pad": "` + strings.Repeat("x", bytes) + `"}` }
