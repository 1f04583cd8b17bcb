//! `rule NAME: EXPRESSION => EXPRESSION`, with expressions as scripts write them.

use ir::{Equation, Template, ValueType};

use crate::ast::{Expr, ExprKind, Literal, Name};
use crate::{Cursor, Diagnostic, Parsed};

/// What follows `rule`.
pub fn equation(cursor: &mut Cursor) -> Parsed<(Name, Equation)> {
    let (name, mut variables) = (cursor.name()?, Vec::new());
    let left = cursor.expect(":").and_then(|_| cursor.expression())?;
    if !(cursor.eat("=") && cursor.eat(">")) {
        return Err(cursor.unexpected("`=>`"));
    }
    let right = cursor.expression()?;
    cursor.eat(";");
    let from @ Template::Call(..) = template(&left, &mut variables, true)? else {
        return Err(Diagnostic::new(left.span, "the left side of a rule must be a call or an operation"));
    };
    let to = template(&right, &mut variables, false)?;
    Ok((name.clone(), Equation { name: crate::kernel::interned(&name.text), variables, from, to }))
}

fn template(expression: &Expr, variables: &mut Vec<String>, binds: bool) -> Parsed<Template> {
    let refuse = |message: String| Err(Diagnostic::new(expression.span, message));
    let name = match &expression.kind {
        ExprKind::Variable(name) => {
            variables.extend((binds && !variables.contains(name)).then(|| name.clone()));
            let number = variables.iter().position(|own| own == name);
            return number
                .map_or_else(|| refuse(format!("the left side has no `{name}`")), |it| Ok(Template::Variable(it)));
        }
        ExprKind::Literal(Literal::Number(value)) => {
            return Ok(Template::Number(ValueType::Number(value.ty()), *value));
        }
        ExprKind::Literal(Literal::Bool(value)) => {
            return Ok(Template::Number(ValueType::Bool, mdh::Scalar::Ui8((*value).into())));
        }
        ExprKind::Negate(_) => "unary -".into(),
        ExprKind::Not(_) => "unary !".into(),
        ExprKind::Binary(operator, ..) => operator.symbol().into(),
        ExprKind::Conditional(..) => "?:".into(),
        ExprKind::Cast { data_type: None, value_type: Some(ty), .. } => format!("as.{}", ty.text),
        ExprKind::Cast { data_type: Some(ir::Kind::Scalar), value_type: None, .. } => "as.scalar".into(),
        ExprKind::Call(name, arguments) if arguments.iter().all(|argument| argument.name.is_none()) => {
            name.text.clone()
        }
        _ => {
            return refuse(
                "a rule has only names, numbers, operators, casts, and calls without named arguments".into(),
            );
        }
    };
    let operands = expression.kind.children();
    let fits = |builtin: &ir::Builtin| {
        builtin.parameter(operands.len().max(1) - 1).is_some()
            && builtin.parameters.iter().skip(operands.len()).all(|it| it.default.is_some())
    };
    if !ir::builtins::named(&name).any(fits) {
        return refuse(format!("no data-parallel built-in `{name}` takes {} arguments", operands.len()));
    }
    Ok(Template::Call(
        name,
        operands.into_iter().map(|operand| template(operand, variables, binds)).collect::<Parsed<_>>()?,
    ))
}
