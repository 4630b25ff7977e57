package dynamomodel

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"github.com/truora/minidyn/server"
)

// author writes random expressions, clear of where minidyn is wrong: no action
// reads what another writes, numbers are small, size's argument exists, and no
// top-level attribute is removed.
type author struct{ *rand.Rand }

func (a author) oneOf(choices ...string) string { return choices[a.IntN(len(choices))] }
func (a author) literal() string                { return a.oneOf(":0", ":1", ":2", ":10") }

func (a author) condition(depth int) string {
	place := a.oneOf("n", "#c", "x", "m.a", "m.#b")
	relation := a.oneOf(" = ", " <> ", " < ", " <= ", " > ", " >= ")
	if depth == 0 {
		return a.oneOf(
			place+relation+a.literal(), "size(m)"+relation+a.literal(), "n"+relation+"#c", "s"+relation+":ab",
			"attribute_exists("+place+")", "attribute_not_exists("+place+")", "begins_with(s, :ab)",
			"n BETWEEN :1 AND :10", "n IN (:0, :2)",
		)
	}
	both := a.condition(depth-1) + a.oneOf(" AND ", " OR ") + a.condition(a.IntN(depth))
	return a.oneOf(both, "("+both+")", "NOT ("+both+")")
}

func (a author) update() string {
	sets := []string{a.oneOf("n = n + ", "n = n - ", "n = ") + a.literal(), "s = " + a.oneOf(":a", ":ab")}
	var removals []string
	for _, place := range []string{"x", "m.a", "m.#b"} {
		if place != "x" && a.IntN(3) == 0 {
			removals = append(removals, place)
			continue
		}
		kept := fmt.Sprintf("if_not_exists(%s, %s)", place, a.literal())
		sets = append(sets, place+" = "+a.oneOf(a.literal(), kept, kept+" + :1"))
	}
	update := "SET " + strings.Join(sets, ", ")
	if removals != nil {
		update += " REMOVE " + strings.Join(removals, ", ")
	}
	return update + a.oneOf("", " ADD #c :1")
}

func startMinidyn(t *testing.T) *dynamodb.Client {
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	srv := httptest.NewServer(server.NewServer())
	t.Cleanup(srv.Close)
	client := dynamodb.New(dynamodb.Options{
		Region: "us-east-1", BaseEndpoint: &srv.URL, Retryer: aws.NopRetryer{},
		Credentials: credentials.NewStaticCredentialsProvider("dummy", "dummy", ""),
	})
	_, err := client.CreateTable(t.Context(), &dynamodb.CreateTableInput{
		TableName: tableName, BillingMode: types.BillingModePayPerRequest,
		KeySchema: []types.KeySchemaElement{{AttributeName: new("pk"), KeyType: "HASH"}, {AttributeName: new("sk"), KeyType: "RANGE"}},
		AttributeDefinitions: []types.AttributeDefinition{
			{AttributeName: new("pk"), AttributeType: "S"}, {AttributeName: new("sk"), AttributeType: "S"},
		},
	})
	if err != nil {
		t.Fatal(err)
	}
	return client
}

func TestAgreesWithMinidyn(t *testing.T) {
	const steps = 600
	const start = `{"n": 1, "c": 0, "s": "a", "m": {"z": 0}}`
	type outcome struct {
		code string
		item Item
	}
	try := func(ctx context.Context, update func(context.Context, *dynamodb.UpdateItemInput, ...func(*dynamodb.Options)) (*dynamodb.UpdateItemOutput, error), in *dynamodb.UpdateItemInput) outcome {
		out, err := update(ctx, in)
		if err != nil {
			return outcome{code: code(err)}
		}
		return outcome{item: out.Attributes}
	}
	peer := startMinidyn(t)
	a := author{rand.New(rand.NewPCG(1, 2))}
	var inputs []*dynamodb.UpdateItemInput
	var want []outcome
	keyAt := func(step int) key { return key{"p", fmt.Sprint(step / 20)} }
	for i := range steps {
		if i%20 == 0 {
			if _, err := peer.PutItem(t.Context(), &dynamodb.PutItemInput{TableName: tableName, Item: keyed(keyAt(i), start)}); err != nil {
				t.Fatal(err)
			}
		}
		inputs = append(inputs, updateInput(keyAt(i), a.update(), a.condition(a.IntN(3))))
		want = append(want, try(t.Context(), peer.UpdateItem, inputs[i]))
	}
	simulate(t, Config{}, func(r rig) {
		for i, in := range inputs {
			if i%20 == 0 {
				r.put(keyAt(i), start)
			}
			before := r.table.Item(keyAt(i).pk, keyAt(i).sk)
			if got := try(r.Context(), r.UpdateItem, in); got.code != want[i].code || !sameItem(got.item, want[i].item) {
				r.Fatalf("step %d: %s if %s\n     on %s\n  model %s %s\nminidyn %s %s", i, *in.UpdateExpression, *in.ConditionExpression,
					show(before), got.code, show(got.item), want[i].code, show(want[i].item))
			}
		}
		if refused := r.table.Usage().Total().Refused; refused < steps/4 || refused > steps*3/4 || len(r.table.Invalid()) > 0 {
			r.Errorf("a weak test: %d of %d refused, invalid: %v", refused, steps, r.table.Invalid())
		}
	})
}
