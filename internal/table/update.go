package table

import (
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
)

// An Update builds one conditional UpdateItem. Every name and value goes in as
// a placeholder, so no text can become part of an expression. Unlike the SDK's
// builder it keeps clauses in the order given and links no reflection.
type Update struct {
	// Once turns off the SDK's retries, for a write that must not apply twice.
	Once bool

	set, remove, require []string
	placeholders         map[string]string
	values               Item
}

// Path returns the placeholder for a nested attribute. Use every one.
func (u *Update) Path(names ...string) string {
	if u.placeholders == nil {
		u.placeholders = map[string]string{}
	}
	parts := make([]string, len(names))
	for i, name := range names {
		if u.placeholders[name] == "" {
			u.placeholders[name] = "#n" + strconv.Itoa(len(u.placeholders))
		}
		parts[i] = u.placeholders[name]
	}
	return strings.Join(parts, ".")
}

// Value returns the placeholder for v. Use every one.
func (u *Update) Value(v types.AttributeValue) string {
	if u.values == nil {
		u.values = Item{}
	}
	placeholder := ":v" + strconv.Itoa(len(u.values))
	u.values[placeholder] = v
	return placeholder
}

// Set stores v at path.
func (u *Update) Set(path string, v types.AttributeValue) { u.assign(path, u.Value(v)) }

// assign stores the value of an expression at path.
func (u *Update) assign(path, expression string) { u.set = append(u.set, path+" = "+expression) }

// SetIfMissing stores the value of operand at path, unless something is there.
func (u *Update) SetIfMissing(path, operand string) {
	u.assign(path, "if_not_exists("+path+", "+operand+")")
}

// Add adds n to the number at path, which counts as zero if it is missing.
func (u *Update) Add(path string, n int64) {
	u.assign(path, "if_not_exists("+path+", "+u.Value(N(0))+") + "+u.Value(N(n)))
}

// Remove removes path.
func (u *Update) Remove(path string) { u.remove = append(u.remove, path) }

// Require makes the update conditional on a comparison, such as path "<=" v.
func (u *Update) Require(operand, comparison string, v types.AttributeValue) {
	u.require = append(u.require, operand+" "+comparison+" "+u.Value(v))
}

// RequirePresent makes the update conditional on path being there.
func (u *Update) RequirePresent(path string) {
	u.require = append(u.require, "attribute_exists("+path+")")
}

// RequireMissing makes the update conditional on path not being there.
func (u *Update) RequireMissing(path string) {
	u.require = append(u.require, "attribute_not_exists("+path+")")
}

func (u *Update) input() *dynamodb.UpdateItemInput {
	var clauses []string
	if len(u.set) > 0 {
		clauses = append(clauses, "SET "+strings.Join(u.set, ", "))
	}
	if len(u.remove) > 0 {
		clauses = append(clauses, "REMOVE "+strings.Join(u.remove, ", "))
	}
	in := &dynamodb.UpdateItemInput{
		UpdateExpression:          aws.String(strings.Join(clauses, " ")),
		ExpressionAttributeNames:  make(map[string]string, len(u.placeholders)),
		ExpressionAttributeValues: u.values,
		ReturnValues:              types.ReturnValueAllNew,
	}
	for name, placeholder := range u.placeholders {
		in.ExpressionAttributeNames[placeholder] = name
	}
	if len(u.require) > 0 {
		in.ConditionExpression = aws.String(strings.Join(u.require, " AND "))
		in.ReturnValuesOnConditionCheckFailure = types.ReturnValuesOnConditionCheckFailureAllOld
	}
	return in
}
