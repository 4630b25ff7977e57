// Command empty is a function that does nothing, as a baseline for cold starts.
package main

import "github.com/aws/aws-lambda-go/lambda"

func main() { lambda.Start(func() {}) }
