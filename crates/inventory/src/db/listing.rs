//! Pages of accelerators, by key: a page starts after the sort value and the id at which the last one
//! ended, so it costs the same however deep it lies, and writes elsewhere do not shift it.
//!
//! The rest of a list is read as up to three runs, each one stretch of an index: the marker's ties,
//! the other values, and the nulls. That also spares asking where a database puts nulls.

use accelbus_protocol::{
    Caller, Error, Timestamp,
    api::{
        inventory::{AcceleratorQuery, Flag},
        tracker::SortDir,
    },
    decode,
    hardware::Accelerator,
    labels::Labels,
    phrase::quoted,
};
use accelbus_store::from_json;
use sea_orm::{
    ColumnTrait, ColumnType, Condition, DatabaseConnection, DbErr, ExprTrait, IdenStatic, Iterable,
    ModelTrait, Order, QueryFilter, QueryOrder, QuerySelect, Select, Value,
    sea_query::{Expr, Func},
};
use serde_json::json;
use uuid::Uuid;

use super::{
    accelerator::{Column, Entity, Model},
    row_of, visible_to,
};

/// Where a record stood in a list.
#[derive(Clone, Debug)]
pub struct Position {
    value: Value,
    id: i64,
}

/// A query for a page of accelerators.
pub struct Listing {
    query: Select<Entity>,
    key: Column,
    order: Order,
}

impl Listing {
    pub fn new(caller: &Caller, request: &AcceleratorQuery) -> Result<Self, Error> {
        let mut query = visible_to(caller);
        if request.project_only {
            let owned = Column::SeenBy.eq(caller.project.as_str());
            // Records of unknown owners are seen by admins, and are not theirs.
            let is_known = Column::ProjectId
                .eq(caller.project.uuid().to_string())
                .or(Column::ProjectId.is_null());
            query = query.filter(owned).filter(is_known);
        }
        for (name, value) in &request.filters {
            let field = format!("filters.{}", accelbus_protocol::phrase::shortened(name, 100));
            query = query.filter(filter(name, value).map_err(|error| Error::field(&field, error))?);
        }
        let key = request.sort_key.as_deref().map_or(Ok(Column::Id), column);
        Ok(Self {
            query,
            key: key.map_err(|error| Error::field("sort_key", error))?,
            order: if request.sort_dir == SortDir::Asc { Order::Asc } else { Order::Desc },
        })
    }

    pub fn sort_key(&self) -> &'static str {
        self.key.as_str()
    }

    pub async fn position_of(
        &self,
        reader: &DatabaseConnection,
        caller: &Caller,
        uuid: Uuid,
    ) -> Result<Option<Position>, DbErr> {
        Ok(row_of(reader, caller, uuid).await?.map(|row| self.position(&row)))
    }

    fn position(&self, row: &Model) -> Position {
        Position { value: row.get(self.key), id: row.id }
    }

    pub async fn read(
        &self,
        reader: &DatabaseConnection,
        after: Option<&Position>,
        most: usize,
    ) -> Result<Vec<(Accelerator, Position)>, DbErr> {
        let mut rows: Vec<Model> = Vec::new();
        for run in self.runs(after) {
            let query = self.query.clone().filter(run).order_by(self.key, self.order.clone());
            let query = query.order_by(Column::Id, self.order.clone());
            let mut found = query.limit(most as u64).all(reader).await?;
            // A record that was changed between two runs can be in both.
            found.retain(|row| rows.iter().all(|earlier| earlier.id != row.id));
            rows.extend(found);
            if rows.len() >= most {
                break;
            }
        }
        rows.iter()
            .take(most)
            .map(|row| Ok((from_json(&row.record)?, self.position(row))))
            .collect()
    }

    fn runs(&self, after: Option<&Position>) -> Vec<Expr> {
        let (key, is_rising) = (self.key, self.order == Order::Asc);
        let beyond = |column: Column, value: Value| match is_rising {
            true => column.gt(value),
            false => column.lt(value),
        };
        let (nulls, values) = (key.is_null(), key.is_not_null());
        let Some(Position { value, id }) = after.cloned() else {
            return if is_rising { vec![nulls, values] } else { vec![values, nulls] };
        };
        let later = beyond(Column::Id, id.into());
        if value == value.as_null() {
            return [nulls.and(later)].into_iter().chain(is_rising.then_some(values)).collect();
        }
        let rest = [key.eq(value.clone()).and(later), beyond(key, value)];
        rest.into_iter().chain((!is_rising).then_some(nulls)).collect()
    }
}

fn column(name: &str) -> Result<Column, String> {
    let scalars = || Column::iter().take_while(|column| !matches!(column, Column::Labels));
    scalars().find(|column| column.as_str() == name).ok_or_else(|| {
        let names: Vec<_> = scalars().map(|column| column.as_str()).collect();
        format!("names no field of a record; use one of {}", names.join(", "))
    })
}

/// A number or a boolean may also be given as text, as a command line gives it.
fn filter(name: &str, given: &serde_json::Value) -> Result<Condition, String> {
    if name == "labels" {
        return label_filter(given);
    }
    let column = column(name)?;
    let text = given.as_str().map_or_else(|| given.to_string(), Into::into);
    let value = match (name, column.def().get_column_type()) {
        _ if given.is_array() || given.is_object() => Err("one value"),
        ("uuid" | "project_id" | "user_id", _) => {
            text.parse::<Uuid>().map(|uuid| uuid.to_string().into()).or(Err("a UUID"))
        }
        ("created_at" | "updated_at", _) => {
            text.parse::<Timestamp>().map(|time| time.as_millisecond().into()).or(Err("a time"))
        }
        (_, ColumnType::Boolean) => {
            serde_json::from_str(&text).map(|Flag(flag)| (flag == 1).into()).or(Err("0 or 1"))
        }
        (_, ColumnType::BigInteger | ColumnType::Double) => {
            text.parse::<f64>().map(Value::from).or(Err("a number"))
        }
        // No record holds a NUL, and PostgreSQL takes none.
        _ if text.contains('\0') => return Ok(Condition::any()),
        _ => Ok(text.as_str().into()),
    };
    let value = value.map_err(|wanted| format!("must be {wanted}, not {}", quoted(&text)))?;
    Ok(Condition::all().add(column.eq(value)))
}

/// The column is compact JSON, in which `"name":"value"` can stand only for that very label.
fn label_filter(given: &serde_json::Value) -> Result<Condition, String> {
    let labels = match given.as_str() {
        Some(text) => text.parse::<Labels>(),
        None => decode::strictly(given.clone()),
    };
    let has = |(name, value)| {
        let pair = format!("{}:{}", json!(name), json!(value));
        let arguments = [Expr::col(Column::Labels), pair.into(), "".into()];
        Expr::expr(Func::cust("replace").args(arguments)).ne(Expr::col(Column::Labels))
    };
    let labels = labels.map_err(|error| format!("must be labels: {error}"))?;
    Ok(labels.iter().map(has).fold(Condition::all(), Condition::add))
}
