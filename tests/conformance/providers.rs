//! Each adapter plays all of its provider's failures, and every request is held against the provider's
//! OpenAPI file. So are the stand-in's replies, where the file is the provider's own.

use std::{fs, time::Duration};

use boon::{Compiler, Draft, Schemas};
use serde_json::{Value, json};

use crate::{
    lab::outside_data,
    renting::apis::{
        Scene,
        dialects::{Dialect, LAMBDA, RUNPOD, TENSORDOCK},
        server::Exchange,
    },
};

struct Spec(Value);

type Check = fn(&Spec, &Exchange) -> Result<(), String>;

impl Spec {
    fn read(name: &str) -> Self {
        let text = fs::read_to_string(outside_data("providers").join(name)).unwrap();
        Self(serde_json::from_str(&text).unwrap_or_else(|_| serde_saphyr::from_str(&text).unwrap()))
    }

    /// Follows a reference there.
    fn resolve(&self, pointer: String) -> Option<(String, &Value)> {
        let found = self.0.pointer(&pointer)?;
        found["$ref"].as_str().map_or(Some((pointer, found)), |to| self.resolve(to[1..].into()))
    }

    fn validate(&self, pointer: &str, value: &Value) -> Result<(), String> {
        let (mut compiler, mut schemas) = (Compiler::new(), Schemas::new());
        compiler.set_default_draft(Draft::V2020_12);
        compiler.add_resource("file:///spec", self.0.clone()).unwrap();
        let fragment = pointer.replace('{', "%7B").replace('}', "%7D");
        let schema = compiler.compile(&format!("file:///spec#{fragment}"), &mut schemas).unwrap();
        schemas.validate(value, schema).map_err(|error| format!("{error:#}"))
    }

    fn operation(&self, Exchange { method, path, .. }: &Exchange) -> Result<String, String> {
        let fits = |template: &&String| {
            let (theirs, ours) = (template.split('/'), path.split('/'));
            theirs.clone().count() == ours.clone().count()
                && theirs.zip(ours).all(|(a, b)| a == b || a.starts_with('{'))
        };
        let templates = self.0["paths"].as_object().unwrap().keys().filter(fits);
        let mut pointers = templates
            .map(|it| format!("/paths/{}/{}", it.replace('/', "~1"), method.to_lowercase()));
        pointers
            .find(|it| self.0.pointer(it).is_some())
            .ok_or(format!("there is no {method} {path}"))
    }

    fn check_request(&self, exchange: &Exchange) -> Result<(), String> {
        let operation = self.operation(exchange)?;
        for (name, text) in exchange.query.split('&').filter_map(|pair| pair.split_once('=')) {
            let mut parameters =
                (0..).map_while(|index| self.resolve(format!("{operation}/parameters/{index}")));
            let (pointer, parameter) = parameters
                .find(|(_, it)| it["name"] == name)
                .ok_or(format!("{name} is unknown"))?;
            let value = match parameter["schema"]["type"].as_str() {
                Some("array") => text.split(',').collect(),
                Some("integer") => serde_json::from_str(text).unwrap(),
                _ => json!(text),
            };
            self.validate(&format!("{pointer}/schema"), &value)?;
        }
        let schema = format!("{operation}/requestBody/content/application~1json/schema");
        match self.resolve(schema.clone()) {
            Some((_, found)) => {
                let known = found["properties"].as_object();
                let mut fields = exchange.body.as_object().into_iter().flat_map(|body| body.keys());
                let unknown =
                    fields.find(|field| known.is_some_and(|known| !known.contains_key(*field)));
                unknown.map_or_else(
                    || self.validate(&schema, &exchange.body),
                    |it| Err(format!("{it} is unknown")),
                )
            }
            None if exchange.body.is_null() => Ok(()),
            None => Err("it takes no body".into()),
        }
    }

    fn check_reply(&self, exchange: &Exchange) -> Result<(), String> {
        let responses = format!("{}/responses", self.operation(exchange)?);
        let response = self
            .resolve(format!("{responses}/{}", exchange.status))
            .or(self.resolve(format!("{responses}/default")));
        let content = response
            .and_then(|(pointer, it)| Some((pointer, it["content"].as_object()?.keys().next()?)));
        match content {
            Some((pointer, kind)) => self.validate(
                &format!("{pointer}/content/{}/schema", kind.replace('/', "~1")),
                &exchange.reply,
            ),
            None if exchange.reply.is_null() => Ok(()),
            None => Err(format!("it has no reply {}", exchange.status)),
        }
    }
}

async fn play(dialect: &'static Dialect) -> Vec<Exchange> {
    let scene = Scene::set(dialect).await;
    scene.rents_once_through_a_limit_no_capacity_and_a_lost_reply().await;
    scene.loses_a_machine_that_is_taken_back_and_stops_at_an_empty_balance().await;
    let exchanges = scene.server.state().exchanges.clone();
    println!("{}: {} requests", dialect.name, exchanges.len());
    exchanges
}

fn check_all(spec: &Spec, exchanges: &[Exchange], checks: &[Check]) {
    for exchange in exchanges {
        for check in checks {
            check(spec, exchange)
                .unwrap_or_else(|fault| panic!("{} {}: {fault}", exchange.method, exchange.path));
        }
    }
    let mut wrong = exchanges.iter().rfind(|it| it.method == "POST").unwrap().clone();
    wrong.body = json!({"name": 1});
    assert!(spec.check_request(&wrong).is_err());
}

#[tokio::test]
#[ignore = "needs the outside data"]
async fn lambda_is_spoken_to_as_its_file_says_and_at_its_pace() {
    let exchanges = play(&LAMBDA).await;

    check_all(
        &Spec::read("lambda.openapi.json"),
        &exchanges,
        &[Spec::check_request, Spec::check_reply],
    );
    let launches = exchanges.iter().filter(|it| it.path.ends_with("/launch") && it.status != 429);
    let launches: Vec<_> = launches.map(|it| it.at).collect();
    assert!(
        launches.len() == 4
            && launches.windows(2).all(|two| two[1] - two[0] >= Duration::from_secs(12))
    );
}

#[tokio::test]
#[ignore = "needs the outside data"]
async fn runpod_is_spoken_to_as_its_file_says() {
    let exchanges = play(&RUNPOD).await;

    check_all(
        &Spec::read("runpod-v2.openapi.json"),
        &exchanges,
        &[Spec::check_request, Spec::check_reply],
    );
}

/// Its file is not its own. That lacks `/locations` and `port_forwards`, and gives two fields other types than TensorDock's
/// documentation does, which the adapter follows.
#[tokio::test]
#[ignore = "needs the outside data"]
async fn tensordock_is_spoken_to_as_its_file_says_but_for_where_that_is_known_to_be_wrong() {
    let exchanges = play(&TENSORDOCK).await;

    let mut spec = Spec::read("tensordock-unofficial.openapi.yml");
    spec.0["paths"]["/api/v2/locations"] = json!({"get": {}});
    let schemas = &mut spec.0["components"]["schemas"];
    schemas["Resources"]["properties"]["gpus"] = json!({"type": "object", "additionalProperties": {"$ref": "#/components/schemas/GpuAllocation"}});
    let attributes =
        &mut schemas["CreateInstanceRequest"]["properties"]["data"]["properties"]["attributes"];
    attributes["properties"]["cloud_init"] = json!({"type": "object", "required": ["runcmd"]});
    attributes["properties"]["port_forwards"] = json!({"type": "array"});
    attributes["additionalProperties"] = false.into();
    check_all(&spec, &exchanges, &[Spec::check_request]);
}
